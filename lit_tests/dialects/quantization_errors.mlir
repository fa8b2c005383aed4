// RUN: xrelay-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: qnn.dequantize_packed{{.*}}the bytes fill the shape
func.func @main(%data: !relay.tensor<[35], u8>) {
  %0 = relay.qnn.dequantize_packed(%data) {format = "gguf:q4_0", shape = [2, 32]}
  func.return
}

// -----

// CHECK: qnn.dequantize_packed{{.*}}not supported
func.func @main(%data: !relay.tensor<[50], u8>) {
  %0 = relay.qnn.dequantize_packed(%data) {format = "gguf:iq1_s", shape = [256]}
  func.return
}

// -----

// CHECK: qnn.quantize{{.*}}for each channel
func.func @main(
    %data: !relay.tensor<[n, 3], f32>,
    %scale: !relay.tensor<[2], f32>,
    %zero_point: !relay.tensor<[], i8>) {
  %0 = relay.qnn.quantize(%data, %scale, %zero_point)
  func.return
}

// -----

// CHECK: qnn.dequantize{{.*}}for each block
func.func @main(
    %data: !relay.tensor<[4, 4], i8>,
    %scale: !relay.tensor<[4, 3], f32>,
    %zero_point: !relay.tensor<[], i8>) {
  %0 = relay.qnn.dequantize(%data, %scale, %zero_point) {block_size = 2}
  func.return
}

// -----

// CHECK: qnn.matmul{{.*}}contracted axes
func.func @main(
    %data: !relay.tensor<[n, 4], u8>,
    %weight: !relay.tensor<[5, 3], u8>,
    %data_zero_point: !relay.tensor<[], u8>,
    %weight_zero_point: !relay.tensor<[], u8>) {
  %0 = relay.qnn.matmul(%data, %weight, %data_zero_point, %weight_zero_point)
  func.return
}
