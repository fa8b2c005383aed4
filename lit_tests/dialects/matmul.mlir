// RUN: xrelay-opt %s -p infer-shapes | xrelay-opt | filecheck %s

// CHECK-LABEL: @matmul
func.func @matmul(
    %x: !relay.tensor<[b, n, k], f32>,
    %w: !relay.tensor<[4, 8], f32>,
    %v: !relay.tensor<[k], f32>,
    %y: !relay.tensor<[1, m, k], f32>) {
  // CHECK: relay.guard [k == 8]
  // CHECK: relay.nn.dense({{.*}} : !relay.tensor<[b, n, 4], f32>
  %0 = relay.nn.dense(%x, %w)
  // CHECK: relay.nn.matmul({{.*}} : !relay.tensor<[b, n], f32>
  %1 = relay.nn.matmul(%x, %v)
  // CHECK: relay.nn.batch_matmul({{.*}} : !relay.tensor<[b, n, m], f32>
  %2 = relay.nn.batch_matmul(%x, %y) {transpose_b = true}
  func.return
}
