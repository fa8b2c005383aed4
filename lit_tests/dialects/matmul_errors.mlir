// RUN: xrelay-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: nn.dense{{.*}}needs that the contracted axes are equal
func.func @main(%x: !relay.tensor<[n, 8], f32>, %w: !relay.tensor<[4, 7], f32>) {
  %r = relay.nn.dense(%x, %w)
  func.return
}

// -----

// CHECK: nn.matmul{{.*}}of rank 1 or more
func.func @main(%x: !relay.tensor<[], f32>) {
  %r = relay.nn.matmul(%x, %x)
  func.return
}
