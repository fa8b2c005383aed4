// RUN: xrelay-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: nn.max_pool2d{{.*}}the window fits in the padded data
func.func @main(%x: !relay.tensor<[1, 1, 2, 2], f32>) {
  %r = relay.nn.max_pool2d(%x) {pool_size = [7]}
  func.return
}

// -----

// CHECK: nn.max_pool2d{{.*}}'strides' must be 2 numbers of 1 or more
func.func @main(%x: !relay.tensor<[1, 1, 4, 4], f32>) {
  %r = relay.nn.max_pool2d(%x) {pool_size = [2], strides = [0]}
  func.return
}
