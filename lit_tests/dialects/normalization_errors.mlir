// RUN: xrelay-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: nn.bias_add{{.*}}for each channel
func.func @main(%x: !relay.tensor<[n, 3], f32>, %b: !relay.tensor<[2], f32>) {
  %r = relay.nn.bias_add(%x, %b)
  func.return
}

// -----

// CHECK: nn.softmax{{.*}}axis -2 is out of range for rank 1
func.func @main(%x: !relay.tensor<[n], f32>) {
  %r = relay.nn.softmax(%x) {axis = -2}
  func.return
}
