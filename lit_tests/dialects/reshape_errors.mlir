// RUN: xrelay-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: reshape{{.*}}needs that the new shape has as many elements as the old
func.func @main(%x: !relay.tensor<[2, 3], f32>) {
  %r = relay.reshape(%x) {newshape = [4, -1]}
  func.return
}

// -----

// CHECK: reshape{{.*}}newshape may hold -1 only once
func.func @main(%x: !relay.tensor<[n], f32>) {
  %r = relay.reshape(%x) {newshape = [-1, -1]}
  func.return
}

// -----

// CHECK: reshape{{.*}}reads past the 1 dims of the data
func.func @main(%x: !relay.tensor<[n], f32>) {
  %r = relay.reshape(%x) {newshape = [0, 0]}
  func.return
}

// -----

// CHECK: reshape{{.*}}'newshape' must be a number or a vector of static length
func.func @main(%x: !relay.tensor<[n], f32>, %s: !relay.tensor<[m], i64>) {
  %r = relay.reshape(%x) {newshape = %s}
  func.return
}

// -----

// CHECK: squeeze{{.*}}needs that a squeezed dim is 1
func.func @main(%x: !relay.tensor<[n, 2], f32>) {
  %r = relay.squeeze(%x) {axis = [1]}
  func.return
}
