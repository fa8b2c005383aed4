// RUN: xrelay-opt %s | xrelay-opt | filecheck %s
// RUN: xrelay-opt %s --print-op-generic | xrelay-opt | filecheck %s
// RUN: xdsl-opt %s -p cse,dce,canonicalize,simplify --print-op-generic | xdsl-opt | filecheck %s --check-prefix=STOCK

// CHECK-LABEL: @dims
// CHECK-SAME:    <[n, "past length\2F2", (n+1) floordiv 2, min(n, 512)], bf16>
func.func @dims(%x: !relay.tensor<[n, "past length\2F2", (n - 1) floordiv 2 + 1, min(512, n)], bf16>) {
  func.return
}

// CHECK-LABEL: @constants
func.func @constants() {
  // CHECK-NEXT: relay.constant [-0.0, inf, -inf, nan, 16777216.0, 1.0e-45]
  %0 = relay.constant [-0.0, inf, -inf, nan, 16777216.0, 1.0e-45] : !relay.tensor<[2, 3], f32>
  // CHECK-NEXT: relay.constant bytes "0100c07f"
  %1 = relay.constant bytes "0100c07f" : !relay.tensor<[], f32>
  // CHECK-NEXT: relay.constant [true, false]
  %2 = relay.constant [true, false] : !relay.tensor<[2], bool>
  // CHECK-NEXT: relay.constant 7 : !relay.tensor<[100000, 100000], i64>
  %3 = relay.constant 7 : !relay.tensor<[100000, 100000], i64>
  func.return
}

func.func private @twice(%v: !relay.tensor<[m], f32>) -> !relay.tensor<[2*m], f32> {
  %r = relay.concatenate(%v, %v)
  func.return %r : !relay.tensor<[2*m], f32>
}

// CHECK-LABEL: @main
// STOCK-LABEL: @main
func.func @main(%x: !relay.tensor<[n], f32>, %s: !relay.tensor<[2], i64>) -> !relay.tensor<[?0, ?1], f32> {
  // CHECK-NEXT: relay.guard [n <> 3 or n <= 1] ()
  // STOCK-NEXT: relay.guard
  relay.guard [n <> 3 or n <= 1] ()
  // CHECK-NEXT: relay.call @twice(%x) : !relay.tensor<[2*n], f32>
  // STOCK-NEXT: relay.call
  // STOCK-NEXT: relay.reshape
  %y = relay.call @twice(%x) : !relay.tensor<[2*n], f32>
  %unused = relay.call @twice(%y) : !relay.tensor<[4*n], f32>
  // CHECK: relay.reshape(%y) {newshape = %s, binds = {{\[\[}}?0, none], [?1, none]]}
  %r = relay.reshape(%y) {newshape = %s, binds = [[?0, none], [?1, none]]}
  func.return %r : !relay.tensor<[?0, ?1], f32>
}

// A dim that the data decides gets a name that the text does not use.
// CHECK-LABEL: @inferred_local
// CHECK-NEXT:    relay.argwhere(%x) {binds = {{.*}}} : !relay.tensor<[?{{[2-9]}}, 1], i32>
func.func @inferred_local(%x: !relay.tensor<[n], f32>) {
  %r = relay.argwhere(%x)
  func.return
}
