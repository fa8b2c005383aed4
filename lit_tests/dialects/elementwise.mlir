// RUN: xrelay-opt %s -p infer-shapes | xrelay-opt | filecheck %s

// CHECK-LABEL: @elementwise
func.func @elementwise(
    %x: !relay.tensor<[n, 1], f32>,
    %y: !relay.tensor<[m], f32>,
    %z: !relay.tensor<[k], f32>,
    %s: !relay.tensor<[], f32>) {
  // CHECK: relay.guard [m == k or m == 1 or k == 1]
  // CHECK: relay.nn.relu({{.*}} : !relay.tensor<[n, 1], f32>
  %0 = relay.nn.relu(%x)
  // CHECK: relay.add({{.*}} : !relay.tensor<[n, m], f32>
  %1 = relay.add(%x, %y)
  // CHECK: relay.multiply({{.*}} : !relay.tensor<[broadcast(k, m)], f32>
  %2 = relay.multiply(%y, %z)
  // CHECK: relay.less({{.*}} : !relay.tensor<[m], bool>
  %3 = relay.less(%s, %y)
  // CHECK: relay.where({{.*}} : !relay.tensor<[n, m], f32>
  %4 = relay.where(%3, %x, %s)
  // CHECK: relay.cast({{.*}} : !relay.tensor<[], i8>
  %5 = relay.cast(%s) {dtype = "int8"}
  func.return
}
