// RUN: xrelay-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: cumsum{{.*}}out of range
func.func @main(%data: !relay.tensor<[n], f32>) {
  %0 = relay.cumsum(%data) {axis = 1}
  func.return
}

// -----

// CHECK: gather{{.*}}no larger than the data
func.func @main(
    %data: !relay.tensor<[2, 4], f32>,
    %indices: !relay.tensor<[3, 1], i64>) {
  %0 = relay.gather(%data, %indices) {axis = 1}
  func.return
}

// -----

// CHECK: scatter_elements{{.*}}one update for each index
func.func @main(
    %data: !relay.tensor<[4], f32>,
    %indices: !relay.tensor<[2], i32>,
    %updates: !relay.tensor<[3], f32>) {
  %0 = relay.scatter_elements(%data, %indices, %updates)
  func.return
}

// -----

// CHECK: gather_nd{{.*}}cannot index rank 1
func.func @main(%data: !relay.tensor<[4], f32>, %indices: !relay.tensor<[2, 3], i64>) {
  %0 = relay.gather_nd(%data, %indices)
  func.return
}

// -----

// CHECK: scatter_nd{{.*}}one update for each
func.func @main(
    %data: !relay.tensor<[4, 2], f32>,
    %indices: !relay.tensor<[1, 3], i64>,
    %updates: !relay.tensor<[3], f32>) {
  %0 = relay.scatter_nd(%data, %indices, %updates)
  func.return
}

// -----

// CHECK: einsum{{.*}}does not fit rank 2
func.func @main(%a: !relay.tensor<[n, 2], f32>) {
  %0 = relay.einsum(%a) {equation = "ijk"}
  func.return
}

// -----

// CHECK: einsum{{.*}}names each axis at most once
func.func @main(%a: !relay.tensor<[n, 2], f32>) {
  %0 = relay.einsum(%a) {equation = "ij->k"}
  func.return
}

// -----

// CHECK: det{{.*}}square
func.func @main(%data: !relay.tensor<[2, 3], f32>) {
  %0 = relay.det(%data)
  func.return
}

// -----

// CHECK: nn.pad{{.*}}a pair of widths for each
func.func @main(%data: !relay.tensor<[n, 3], f32>) {
  %0 = relay.nn.pad(%data) {pad_width = [[1, 1]]}
  func.return
}

// -----

// CHECK: nn.pad{{.*}}no more is cropped
func.func @main(%data: !relay.tensor<[2], f32>) {
  %0 = relay.nn.pad(%data) {pad_width = [[-2, -1]]}
  func.return
}

// -----

// CHECK: topk{{.*}}k is at most the size
func.func @main(%data: !relay.tensor<[3], f32>) {
  %0, %1 = relay.topk(%data) {k = 4}
  func.return
}
