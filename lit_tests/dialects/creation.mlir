// RUN: xrelay-opt %s -p infer-shapes | xrelay-opt | filecheck %s

// CHECK-LABEL: @creation
func.func @creation(
    %x: !relay.tensor<[n, 3], f32>,
    %s: !relay.tensor<[], f32>,
    %stop: !relay.tensor<[], i64>) {
  // CHECK: relay.shape_of({{.*}} : !relay.tensor<[2], i64>
  %0 = relay.shape_of(%x) {dtype = "int64"}
  // CHECK: relay.full({{.*}} : !relay.tensor<[2*n, 0], f32>
  %1 = relay.full(%s) {shape = [2*n, 0]}
  // CHECK: relay.arange({{.*}} : !relay.tensor<[(n+1) floordiv 2], i32>
  %2 = relay.arange() {stop = n, step = 2, dtype = "int32"}
  // CHECK: relay.arange({{.*}} : !relay.tensor<[?0], f32>
  %3 = relay.arange() {stop = %stop, binds = [[?0, none]]}
  // CHECK: relay.dims({{.*}} : !relay.tensor<[2], i64>
  %4 = relay.dims() {values = [n, 3*n], shape = [2]}
  func.return
}
