// RUN: xrelay-opt %s -p infer-shapes | xrelay-opt | filecheck %s

// CHECK-LABEL: @convolution
func.func @convolution(
    %x: !relay.tensor<[n, 4, h, w], f32>,
    %k: !relay.tensor<[8, 4, 3, 3], f32>,
    %d: !relay.tensor<[4, 1, 3, 3], f32>,
    %y: !relay.tensor<[n, h, w, 4], f32>) {
  // CHECK: relay.nn.conv2d({{.*}} : !relay.tensor<[n, 8, (h+1) floordiv 2, w], f32>
  %0 = relay.nn.conv2d(%x, %k) {strides = [2, 1], padding = [1]}
  // CHECK: relay.nn.conv2d({{.*}} : !relay.tensor<[n, 4, h-4, w-4], f32>
  %1 = relay.nn.conv2d(%x, %d) {groups = 4, dilation = [2]}
  // CHECK: relay.nn.conv2d({{.*}} : !relay.tensor<[n, h, w, 8], f32>
  %2 = relay.nn.conv2d(%y, %k) {data_layout = "NHWC", auto_pad = "same_upper"}
  func.return
}
