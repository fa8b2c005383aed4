// RUN: xrelay-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: error: exp at {{.*}}core_errors.mlir:5:3: declares float32[m], but its operands give float32[n]
func.func @main(%x: !relay.tensor<[n], f32>, %y: !relay.tensor<[m], f32>) {
  %r = relay.exp(%x) : !relay.tensor<[m], f32>
  func.return
}

// -----

// CHECK: error: {{.*}}core_errors.mlir:13:8: unknown op 'relay.nn.relux'; did you mean 'relay.nn.relu'?
func.func @main(%x: !relay.tensor<[n], f32>) {
  %r = relay.nn.relux(%x)
  func.return
}

// -----

// CHECK: nn.softmax: has no attribute 'axes'; did you mean 'axis'?
func.func @main(%x: !relay.tensor<[n], f32>) {
  %r = relay.nn.softmax(%x) {axes = 0}
  func.return
}

// -----

// CHECK: exp at {{.*}}: uses a value before or outside its definition
func.func @main() {
  %a = "relay.exp"(%b) : (!relay.tensor<[], f32>) -> !relay.tensor<[], f32>
  %b = relay.constant 1.0 : !relay.tensor<[], f32>
  func.return
}

// -----

// CHECK: guard at {{.*}}: nothing binds the dim 'k'
func.func @main() {
  relay.guard [k == 1] ()
  func.return
}

// -----

// CHECK: no parameter of @main has 'n' as a whole dim
func.func @main(%x: !relay.tensor<[2*n], f32>) {
  func.return
}

// -----

// CHECK: @main declares (float32[2]), but returns (float32[n])
func.func @main(%x: !relay.tensor<[n], f32>) -> !relay.tensor<[2], f32> {
  func.return %x : !relay.tensor<[n], f32>
}

// -----

// CHECK: @f is defined twice
func.func @f() { func.return }
func.func @f() { func.return }

// -----

// CHECK: call at {{.*}}: the module has no function @missing
func.func @main() {
  relay.call @missing()
  func.return
}

// -----

// CHECK: argument 0 of @f must be int32[], got float32[]
func.func @f(%x: !relay.tensor<[], i32>) { func.return }
func.func @main(%x: !relay.tensor<[], f32>) {
  relay.call @f(%x)
  func.return
}

// -----

// CHECK: if: the condition must be bool[], got float32[]
func.func @main(%x: !relay.tensor<[], f32>) {
  relay.if(%x) do { relay.yield() } else { relay.yield() }
  func.return
}

// -----

// CHECK: if: the branches give float32[] and bool[]
func.func @main(%x: !relay.tensor<[], f32>, %c: !relay.tensor<[], bool>) {
  %r = relay.if(%c) do { relay.yield(%x) } else { relay.yield(%c) }
  func.return
}

// -----

// CHECK: the data does not fit <[3], u8>
func.func @main() {
  %c = relay.constant [1, 2, 300] : !relay.tensor<[3], u8>
  func.return
}

// -----

// CHECK: reshape at {{.*}}: the dim '?0' is bound twice
func.func @main(%x: !relay.tensor<[4], f32>, %s: !relay.tensor<[1], i64>) {
  %a = relay.reshape(%x) {newshape = %s, binds = [[?0, none]]}
  %b = relay.reshape(%x) {newshape = %s, binds = [[?0, none]]}
  func.return
}

// -----

// CHECK: this string has no closing quote
func.func @main() {
  relay.guard [1 == 1] () {what = "a string that is long enough to make a backtracking lexer hang}
  func.return
}
