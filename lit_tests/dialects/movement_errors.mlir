// RUN: xrelay-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: transpose{{.*}}axes [0, -2] name an axis twice
func.func @main(%x: !relay.tensor<[a, b], f32>) {
  %r = relay.transpose(%x) {axes = [0, -2]}
  func.return
}

// -----

// CHECK: concatenate{{.*}}needs that the other dims are equal
func.func @main(%x: !relay.tensor<[2, 3], f32>, %y: !relay.tensor<[2, 4], f32>) {
  %r = relay.concatenate(%x, %y)
  func.return
}

// -----

// CHECK: split{{.*}}needs that the sections are equal
func.func @main(%x: !relay.tensor<[5], f32>) {
  %a, %b = relay.split(%x) {indices_or_sections = 2}
  func.return
}

// -----

// CHECK: strided_slice{{.*}}a stride cannot be 0
func.func @main(%x: !relay.tensor<[n], f32>) {
  %r = relay.strided_slice(%x) {begin = [0], end = [1], strides = [0]}
  func.return
}
