// RUN: xrelay-opt %s -p infer-shapes | xrelay-opt | filecheck %s

// CHECK-LABEL: @reshape
func.func @reshape(
    %x: !relay.tensor<[a, b, c], f32>,
    %v: !relay.tensor<[n, 1], f32>,
    %s: !relay.tensor<[2], i64>) {
  // CHECK: relay.guard [n == 2*(n floordiv 2)]
  // CHECK: relay.reshape({{.*}} : !relay.tensor<[1, a*b, c], f32>
  %0 = relay.reshape(%x) {newshape = [1, -1, 0]}
  // CHECK: relay.reshape({{.*}} : !relay.tensor<[a*b, c], f32>
  %1 = relay.reshape(%x) {newshape = [-3, -2]}
  // CHECK: relay.reshape({{.*}} : !relay.tensor<[a*b, c], f32>
  %2 = relay.reshape(%x) {newshape = [-1, 0], reverse = true}
  // CHECK: relay.reshape({{.*}} : !relay.tensor<[n floordiv 2, 2, 1], f32>
  %3 = relay.reshape(%v) {newshape = [-4, -1, 2, 0]}
  // CHECK: relay.reshape({{.*}} : !relay.tensor<[?0, ?1], f32>
  %4 = relay.reshape(%x) {newshape = %s, binds = [[?0, none], [?1, none]]}
  // CHECK: relay.squeeze({{.*}} : !relay.tensor<[n], f32>
  %5 = relay.squeeze(%v) {axis = [-1]}
  // CHECK: relay.expand_dims({{.*}} : !relay.tensor<[1, n, 1, 1], f32>
  %6 = relay.expand_dims(%v) {axis = [0, -1]}
  // CHECK: relay.nn.batch_flatten({{.*}} : !relay.tensor<[a, b*c], f32>
  %7 = relay.nn.batch_flatten(%x)
  func.return
}
