// RUN: xrelay-opt %s -p infer-shapes | xrelay-opt | filecheck %s

// CHECK-LABEL: @reduce
func.func @reduce(
    %x: !relay.tensor<[n, m, 3], f32>) {
  // CHECK: relay.sum({{.*}} : !relay.tensor<[m], f32>
  %0 = relay.sum(%x) {axis = [0, -1]}
  // CHECK: relay.mean({{.*}} : !relay.tensor<[n, 1, 3], f32>
  %1 = relay.mean(%x) {axis = [1], keepdims = true}
  // CHECK: relay.sum({{.*}} : !relay.tensor<[m], f32>
  %2 = relay.sum(%x) {axis = [1], exclude = true}
  // CHECK: relay.prod({{.*}} : !relay.tensor<[], f32>
  %3 = relay.prod(%x)
  // CHECK: relay.argmax({{.*}} : !relay.tensor<[n, m], i32>
  %4 = relay.argmax(%x) {axis = [-1]}
  func.return
}
