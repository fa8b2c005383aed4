// RUN: xrelay-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: shape_of{{.*}}the dtype must be an integer
func.func @main(%x: !relay.tensor<[n], f32>) {
  %r = relay.shape_of(%x) {dtype = "float32"}
  func.return
}

// -----

// CHECK: full{{.*}}needs that no size is negative
func.func @main(%x: !relay.tensor<[], f32>) {
  %r = relay.full(%x) {shape = [-1]}
  func.return
}

// -----

// CHECK: arange{{.*}}needs that the step is not 0
func.func @main() {
  %r = relay.arange() {stop = 4, step = 0}
  func.return
}
