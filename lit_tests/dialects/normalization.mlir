// RUN: xrelay-opt %s -p infer-shapes | xrelay-opt | filecheck %s

// CHECK-LABEL: @normalization
func.func @normalization(
    %x: !relay.tensor<[n, c, h], f32>,
    %g: !relay.tensor<[c], f32>,
    %v: !relay.tensor<[h], f32>) {
  // CHECK: relay.nn.softmax({{.*}} : !relay.tensor<[n, c, h], f32>
  %0 = relay.nn.softmax(%x) {axis = 1}
  // CHECK: relay.nn.layer_norm({{.*}} : !relay.tensor<[n, c, h], f32>
  %1 = relay.nn.layer_norm(%x, %v, %v)
  // CHECK: relay.nn.batch_norm({{.*}} : !relay.tensor<[n, c, h], f32>, !relay.tensor<[c], f32>, !relay.tensor<[c], f32>
  %2, %3, %4 = relay.nn.batch_norm(%x, %g, %g, %g, %g)
  func.return
}
