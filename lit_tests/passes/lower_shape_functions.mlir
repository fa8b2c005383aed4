// RUN: xrelay-opt %s --split-input-file -p lower-shape-functions | filecheck %s
// RUN: xrelay-opt %s --split-input-file -p lower-shape-functions,lower-shape-functions | xrelay-opt --split-input-file | filecheck %s

// Reshape to [0, 1, -1], [0, -1, 1], [1, -1, 0] and [-1, 1, 0]: two products, and no division.
// CHECK-LABEL: @main.shape(%a: i64, %b: i64, %c: i64)
// CHECK-NEXT:  %[[ONE:.*]] = arith.constant 1 : i64
// CHECK-NEXT:  %[[BC:.*]] = arith.muli %b, %c
// CHECK-NEXT:  %[[AB:.*]] = arith.muli %a, %b
// CHECK-NEXT:  %[[OK:.*]] = arith.constant 0 : i64
// CHECK-NEXT:  func.return %a, %[[ONE]], %[[BC]], %a, %[[BC]], %[[ONE]], %[[ONE]], %[[AB]], %c, %[[AB]], %[[ONE]], %c, %[[OK]] :
func.func @main(%x: !relay.tensor<[a, b, c], f32>)
    -> (!relay.tensor<[a, 1, b*c], f32>, !relay.tensor<[a, b*c, 1], f32>,
        !relay.tensor<[1, a*b, c], f32>, !relay.tensor<[a*b, 1, c], f32>) {
  %0 = relay.reshape(%x) {newshape = [0, 1, -1]}
  %1 = relay.reshape(%x) {newshape = [0, -1, 1]}
  %2 = relay.reshape(%x) {newshape = [1, -1, 0]}
  %3 = relay.reshape(%x) {newshape = [-1, 1, 0]}
  func.return %0, %1, %2, %3 : !relay.tensor<[a, 1, b*c], f32>, !relay.tensor<[a, b*c, 1], f32>,
                               !relay.tensor<[1, a*b, c], f32>, !relay.tensor<[a*b, 1, c], f32>
}

// -----

// Max-pool with indices computes each dim once, for both results.
// CHECK-LABEL: @main.shape(%n: i64, %c: i64, %h: i64, %w: i64)
// CHECK-NEXT:  %[[ONE:.*]] = arith.constant 1 : i64
// CHECK-NEXT:  %[[H1:.*]] = arith.addi %h, %[[ONE]]
// CHECK-NEXT:  %[[TWO:.*]] = arith.constant 2 : i64
// CHECK-NEXT:  %[[H:.*]] = arith.floordivsi %[[H1]], %[[TWO]]
// CHECK-NEXT:  %[[W1:.*]] = arith.addi %w, %[[ONE]]
// CHECK-NEXT:  %[[W:.*]] = arith.floordivsi %[[W1]], %[[TWO]]
// CHECK-NOT:   arith.floordivsi
// CHECK:       func.return %n, %c, %[[H]], %[[W]], %n, %c, %[[H]], %[[W]], %
!values = !relay.tensor<[n, c, (h-1) floordiv 2 + 1, (w-1) floordiv 2 + 1], f32>
!indices = !relay.tensor<[n, c, (h-1) floordiv 2 + 1, (w-1) floordiv 2 + 1], i64>
func.func @main(%x: !relay.tensor<[n, c, h, w], f32>) -> (!values, !indices) {
  %0, %1 = relay.nn.max_pool2d(%x) {pool_size = [3], strides = [2], padding = [1], return_indices = true}
  func.return %0, %1 : !values, !indices
}

// -----

// An outlined function gets one too. The status numbers the first check that fails.
// CHECK-LABEL: @main.shape
// CHECK-SAME:    relay.checks = ["axis 1 of input 'w' is 8", "nn.dense: k == 8"]
// CHECK-LABEL: @npu.shape(%a: i64, %b: i64, %c: i64, %d: i64)
// CHECK-NEXT:  %[[EQUAL:.*]] = arith.cmpi eq, %b, %d
// CHECK-NEXT:  %[[OK:.*]] = arith.constant 0 : i64
// CHECK-NEXT:  %[[FIRST:.*]] = arith.constant 1 : i64
// CHECK-NEXT:  %[[STATUS:.*]] = arith.select %[[EQUAL]], %[[OK]], %[[FIRST]]
// CHECK-NEXT:  func.return %a, %c, %[[STATUS]]
func.func @main(%x: !relay.tensor<[n, k], f32>, %w: !relay.tensor<[m, 8], f32>) -> !relay.tensor<[n, m], f32> {
  %0 = relay.call @npu(%x, %w) : !relay.tensor<[n, m], f32>
  func.return %0 : !relay.tensor<[n, m], f32>
}
func.func private @npu(%x: !relay.tensor<[a, b], f32>, %w: !relay.tensor<[c, d], f32>) -> !relay.tensor<[a, c], f32>
    attributes {relay.compiler = "npu"} {
  %0 = relay.nn.dense(%x, %w)
  func.return %0 : !relay.tensor<[a, c], f32>
}

// -----

// A dim that the data decides is -1.
// CHECK-LABEL: @main.shape
// CHECK-NEXT:  %[[UNKNOWN:.*]] = arith.constant -1 : i64
// CHECK:       func.return %[[UNKNOWN]],
func.func @main(%x: !relay.tensor<[n], f32>) -> !relay.tensor<[?0, 1], i32> {
  %0 = relay.argwhere(%x) {binds = [[?0, n]]}
  func.return %0 : !relay.tensor<[?0, 1], i32>
}
