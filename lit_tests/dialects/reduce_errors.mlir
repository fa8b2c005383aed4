// RUN: xrelay-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: sum{{.*}}axis 1 is out of range for rank 1
func.func @main(%x: !relay.tensor<[n], f32>) {
  %r = relay.sum(%x) {axis = [1]}
  func.return
}

// -----

// CHECK: sum{{.*}}name an axis twice
func.func @main(%x: !relay.tensor<[n, m], f32>) {
  %r = relay.sum(%x) {axis = [1, -1]}
  func.return
}
