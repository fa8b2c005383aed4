// RUN: xrelay-opt %s -p infer-shapes | xrelay-opt | filecheck %s

// CHECK-LABEL: @qnn_dequantize_packed(
func.func @qnn_dequantize_packed(%data: !relay.tensor<[36], u8>) {
  // CHECK: relay.qnn.dequantize_packed({{.*}} : !relay.tensor<[2, 32], f32>
  %0 = relay.qnn.dequantize_packed(%data) {format = "gguf:q4_0", shape = [2, 32]}
  func.return
}

// CHECK-LABEL: @qnn_quantize(
func.func @qnn_quantize(
    %data: !relay.tensor<[n, 3], f32>,
    %scale: !relay.tensor<[], f32>,
    %zero_point: !relay.tensor<[], i32>) {
  // CHECK: relay.qnn.quantize({{.*}} : !relay.tensor<[n, 3], i8>
  %0 = relay.qnn.quantize(%data, %scale, %zero_point)
  func.return
}

// CHECK-LABEL: @qnn_dequantize(
func.func @qnn_dequantize(
    %data: !relay.tensor<[n, 3], u8>,
    %scale: !relay.tensor<[], f32>,
    %zero_point: !relay.tensor<[], u8>) {
  // CHECK: relay.qnn.dequantize({{.*}} : !relay.tensor<[n, 3], f32>
  %0 = relay.qnn.dequantize(%data, %scale, %zero_point)
  func.return
}

// CHECK-LABEL: @qnn_dynamic_quantize(
func.func @qnn_dynamic_quantize(%data: !relay.tensor<[n, 3], f32>) {
  // CHECK: relay.qnn.dynamic_quantize({{.*}} : !relay.tensor<[n, 3], u8>, !relay.tensor<[], f32>, !relay.tensor<[], u8>
  %0, %1, %2 = relay.qnn.dynamic_quantize(%data)
  func.return
}

// CHECK-LABEL: @qnn_matmul(
func.func @qnn_matmul(
    %data: !relay.tensor<[b, n, 4], u8>,
    %weight: !relay.tensor<[4, 3], i8>,
    %data_zero_point: !relay.tensor<[], u8>,
    %weight_zero_point: !relay.tensor<[3], i8>) {
  // CHECK: relay.qnn.matmul({{.*}} : !relay.tensor<[b, n, 3], i32>
  %0 = relay.qnn.matmul(%data, %weight, %data_zero_point, %weight_zero_point)
  func.return
}

// CHECK-LABEL: @qnn_conv1d(
func.func @qnn_conv1d(
    %data: !relay.tensor<[n, 2, w], u8>,
    %weight: !relay.tensor<[4, 2, 3], i8>,
    %data_zero_point: !relay.tensor<[], u8>,
    %weight_zero_point: !relay.tensor<[4], i8>) {
  // CHECK: relay.qnn.conv1d({{.*}} : !relay.tensor<[n, 4, w-2], i32>
  %0 = relay.qnn.conv1d(%data, %weight, %data_zero_point, %weight_zero_point)
  func.return
}

// CHECK-LABEL: @qnn_conv2d(
func.func @qnn_conv2d(
    %data: !relay.tensor<[n, 2, h, 3], u8>,
    %weight: !relay.tensor<[4, 2, 3, 3], u8>,
    %data_zero_point: !relay.tensor<[], u8>,
    %weight_zero_point: !relay.tensor<[], u8>) {
  // CHECK: relay.qnn.conv2d({{.*}} : !relay.tensor<[n, 4, h, 3], i32>
  %0 = relay.qnn.conv2d(%data, %weight, %data_zero_point, %weight_zero_point) {padding = [1]}
  func.return
}

// CHECK-LABEL: @qnn_conv3d(
func.func @qnn_conv3d(
    %data: !relay.tensor<[n, 1, 2, 2, 2], i8>,
    %weight: !relay.tensor<[3, 1, 1, 2, 2], i8>,
    %data_zero_point: !relay.tensor<[], i8>,
    %weight_zero_point: !relay.tensor<[], i8>) {
  // CHECK: relay.qnn.conv3d({{.*}} : !relay.tensor<[n, 3, 2, 1, 1], i32>
  %0 = relay.qnn.conv3d(%data, %weight, %data_zero_point, %weight_zero_point)
  func.return
}
