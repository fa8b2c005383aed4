// RUN: xrelay-opt %s -p infer-shapes | xrelay-opt | filecheck %s

// CHECK-LABEL: @movement
func.func @movement(
    %x: !relay.tensor<[n, h], f32>,
    %y: !relay.tensor<[n, 3], f32>,
    %i: !relay.tensor<[k], i64>) {
  // CHECK: relay.guard [0 <= h-2]
  // CHECK: relay.transpose({{.*}} : !relay.tensor<[h, n], f32>
  %0 = relay.transpose(%x)
  // CHECK: relay.concatenate({{.*}} : !relay.tensor<[n, 2*h+3], f32>
  %1 = relay.concatenate(%x, %y, %x) {axis = -1}
  // CHECK: relay.split({{.*}} : !relay.tensor<[n, 2], f32>, !relay.tensor<[n, h-2], f32>
  %2, %3 = relay.split(%x) {indices_or_sections = [2], axis = 1}
  // CHECK: relay.strided_slice({{.*}} : !relay.tensor<[n, min(h, 5)], f32>
  %4 = relay.strided_slice(%x) {begin = [0], end = [5], axes = [1]}
  // CHECK: relay.take({{.*}} : !relay.tensor<[k, h], f32>
  %5 = relay.take(%x, %i) {axis = 0}
  // CHECK: relay.tile({{.*}} : !relay.tensor<[2*n, 6], f32>
  %6 = relay.tile(%y) {reps = [2, 2]}
  // CHECK: relay.broadcast_to({{.*}} : !relay.tensor<[k, n, 3], f32>
  %7 = relay.broadcast_to(%y) {shape = [k, n, 3]}
  func.return
}
