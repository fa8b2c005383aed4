// RUN: xrelay-opt %s -p infer-shapes | xrelay-opt | filecheck %s

// CHECK-LABEL: @pooling
func.func @pooling(
    %x: !relay.tensor<[n, c, h, w], f32>) {
  // CHECK: relay.nn.max_pool2d({{.*}} : !relay.tensor<[n, c, (h+1) floordiv 2, (w+1) floordiv 2], f32>, !relay.tensor<[n, c, (h+1) floordiv 2, (w+1) floordiv 2], i64>
  %0, %1 = relay.nn.max_pool2d(%x) {pool_size = [3], strides = [2], padding = [1], return_indices = true}
  // CHECK: relay.nn.avg_pool2d({{.*}} : !relay.tensor<[n, c, h floordiv 2, w floordiv 2], f32>
  %2 = relay.nn.avg_pool2d(%x) {pool_size = [2], strides = [2]}
  // CHECK: relay.nn.avg_pool2d({{.*}} : !relay.tensor<[n, c, (h+1) floordiv 2, (w+1) floordiv 2], f32>
  %3 = relay.nn.avg_pool2d(%x) {pool_size = [2], strides = [2], ceil_mode = true}
  // CHECK: relay.nn.global_avg_pool2d({{.*}} : !relay.tensor<[n, c, 1, 1], f32>
  %4 = relay.nn.global_avg_pool2d(%x)
  func.return
}
