// RUN: xrelay-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: nn.conv2d{{.*}}input channels
func.func @main(%x: !relay.tensor<[1, 3, 5, 5], f32>, %k: !relay.tensor<[4, 2, 3, 3], f32>) {
  %r = relay.nn.conv2d(%x, %k)
  func.return
}

// -----

// CHECK: nn.conv2d{{.*}}layout 'NCXY'
func.func @main(%x: !relay.tensor<[1, 1, 5, 5], f32>) {
  %r = relay.nn.conv2d(%x, %x) {data_layout = "NCXY"}
  func.return
}
