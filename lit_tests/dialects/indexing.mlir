// RUN: xrelay-opt %s -p infer-shapes | xrelay-opt | filecheck %s

// CHECK-LABEL: @cumsum(
func.func @cumsum(%data: !relay.tensor<[n, m], f32>) {
  // CHECK: relay.cumsum({{.*}} : !relay.tensor<[n, m], f32>
  %0 = relay.cumsum(%data) {axis = -1, exclusive = true, reverse = true}
  func.return
}

// CHECK-LABEL: @cumprod(
func.func @cumprod(%data: !relay.tensor<[n, m], f32>) {
  // CHECK: relay.cumprod({{.*}} : !relay.tensor<[n, m], f32>
  %0 = relay.cumprod(%data) {axis = -1, exclusive = true, reverse = true}
  func.return
}

// CHECK-LABEL: @gather(
func.func @gather(
    %data: !relay.tensor<[n, 4], f32>,
    %indices: !relay.tensor<[n, m], i64>) {
  // CHECK: relay.gather({{.*}} : !relay.tensor<[n, m], f32>
  %0 = relay.gather(%data, %indices) {axis = 1}
  func.return
}

// CHECK-LABEL: @scatter_elements(
func.func @scatter_elements(
    %data: !relay.tensor<[4, n], f32>,
    %indices: !relay.tensor<[m, n], i64>,
    %updates: !relay.tensor<[m, n], f32>) {
  // CHECK: relay.scatter_elements({{.*}} : !relay.tensor<[4, n], f32>
  %0 = relay.scatter_elements(%data, %indices, %updates) {reduction = "add"}
  func.return
}

// CHECK-LABEL: @gather_nd(
func.func @gather_nd(
    %data: !relay.tensor<[4, 5, c], f32>,
    %indices: !relay.tensor<[2, n], i32>) {
  // CHECK: relay.gather_nd({{.*}} : !relay.tensor<[n, c], f32>
  %0 = relay.gather_nd(%data, %indices)
  func.return
}

// CHECK-LABEL: @scatter_nd(
func.func @scatter_nd(
    %data: !relay.tensor<[4, c], f32>,
    %indices: !relay.tensor<[1, n], i64>,
    %updates: !relay.tensor<[n, c], f32>) {
  // CHECK: relay.scatter_nd({{.*}} : !relay.tensor<[4, c], f32>
  %0 = relay.scatter_nd(%data, %indices, %updates)
  func.return
}

// CHECK-LABEL: @one_hot(
func.func @one_hot(
    %indices: !relay.tensor<[n, 2], i32>,
    %on_value: !relay.tensor<[], f32>,
    %off_value: !relay.tensor<[], f32>) {
  // CHECK: relay.one_hot({{.*}} : !relay.tensor<[n, 2, 3], f32>
  %0 = relay.one_hot(%indices, %on_value, %off_value) {depth = 3}
  func.return
}

// CHECK-LABEL: @einsum(
func.func @einsum(%a: !relay.tensor<[b, n, k], f32>, %b: !relay.tensor<[b, k, 2], f32>) {
  // CHECK: relay.einsum({{.*}} : !relay.tensor<[b, n, 2], f32>
  %0 = relay.einsum(%a, %b) {equation = "bij, bjk -> bik"}
  func.return
}

// CHECK-LABEL: @det(
func.func @det(%data: !relay.tensor<[b, n, n], f32>) {
  // CHECK: relay.det({{.*}} : !relay.tensor<[b], f32>
  %0 = relay.det(%data)
  func.return
}

// CHECK-LABEL: @trilu(
func.func @trilu(%data: !relay.tensor<[b, n, 3], f32>, %k: !relay.tensor<[], i64>) {
  // CHECK: relay.trilu({{.*}} : !relay.tensor<[b, n, 3], f32>
  %0 = relay.trilu(%data, %k) {upper = false}
  func.return
}

// CHECK-LABEL: @nn_pad(
func.func @nn_pad(%data: !relay.tensor<[n, 3], f32>, %pad_value: !relay.tensor<[], f32>) {
  // CHECK: relay.nn.pad({{.*}} : !relay.tensor<[n+3, 2], f32>
  %0 = relay.nn.pad(%data, %pad_value) {pad_width = [[1, 2], [0, -1]]}
  func.return
}

// CHECK-LABEL: @sort(
func.func @sort(%data: !relay.tensor<[n, 3], f32>) {
  // CHECK: relay.sort({{.*}} : !relay.tensor<[n, 3], f32>
  %0 = relay.sort(%data) {axis = 0, is_ascend = false}
  func.return
}

// CHECK-LABEL: @argsort(
func.func @argsort(%data: !relay.tensor<[n, 3], f32>) {
  // CHECK: relay.argsort({{.*}} : !relay.tensor<[n, 3], i32>
  %0 = relay.argsort(%data)
  func.return
}

// CHECK-LABEL: @topk(
func.func @topk(%data: !relay.tensor<[n, m], f32>) {
  // CHECK: relay.topk({{.*}} : !relay.tensor<[n, 2], f32>, !relay.tensor<[n, 2], i32>
  %0, %1 = relay.topk(%data) {k = 2}
  func.return
}

// CHECK-LABEL: @argwhere(
func.func @argwhere(%data: !relay.tensor<[n, 3], f32>) {
  // CHECK: relay.argwhere({{.*}} : !relay.tensor<[?0, 2], i32>
  %0 = relay.argwhere(%data) {binds = [[?0, 3*n]]}
  func.return
}

// CHECK-LABEL: @unique(
func.func @unique(%data: !relay.tensor<[n], i32>) {
  // CHECK: relay.unique({{.*}} : !relay.tensor<[n], i32>, !relay.tensor<[n], i32>, !relay.tensor<[n], i32>, !relay.tensor<[1], i32>
  %0, %1, %2, %3 = relay.unique(%data)
  func.return
}
