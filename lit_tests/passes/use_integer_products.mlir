// RUN: xrelay-opt %s -p 'use-integer-products{min_channels=2}' | filecheck %s

!x = !relay.tensor<[n, 2], u8>
!y = !relay.tensor<[n, 2], f32>
!f = !relay.tensor<[], f32>
!z = !relay.tensor<[], i8>

// The weight is transposed now, and the scales are multiplied for each output.
// CHECK-LABEL: @dense(
// CHECK-NEXT:    %[[W:.*]] = relay.constant [1, 3, 2, 4]
// CHECK-NEXT:    %[[OF_DATA:.*]] = relay.constant [7] : {{.*}}u8
// CHECK-NEXT:    %[[OF_WEIGHT:.*]] = relay.constant [0] : {{.*}}i8
// CHECK-NEXT:    %[[SUMS:.*]] = relay.qnn.matmul(%x, %[[W]], %[[OF_DATA]], %[[OF_WEIGHT]])
// CHECK-NEXT:    %[[SCALES:.*]] = relay.constant [1.0, 2.0]
// CHECK-NEXT:    %[[WIDE:.*]] = relay.cast(%[[SUMS]]) {dtype = "float32"}
// CHECK-NEXT:    relay.multiply(%[[WIDE]], %[[SCALES]])
func.func @dense(%x: !x) -> !y {
  %half = relay.constant 0.5 : !f
  %zero = relay.constant 0 : !z
  %w = relay.constant [[1, 2], [3, 4]] : !relay.tensor<[2, 2], i8>
  %scales = relay.constant [2.0, 4.0] : !relay.tensor<[2], f32>
  %seven = relay.constant 7 : !z
  %0 = relay.qnn.dequantize(%x, %half, %seven)
  %1 = relay.qnn.dequantize(%w, %scales, %zero) {axis = 0}
  %2 = relay.nn.dense(%0, %1)
  func.return %2 : !y
}

// CHECK-LABEL: @convolution(
// CHECK:         relay.qnn.conv1d(%x, %w,
// CHECK:         relay.constant {{.*}}0.25
func.func @convolution(%x: !relay.tensor<[n, 2, 3], u8>) -> !relay.tensor<[n, 1, 3], f32> {
  %half = relay.constant 0.5 : !f
  %zero = relay.constant 0 : !z
  %w = relay.constant [[[1], [2]]] : !relay.tensor<[1, 2, 1], i8>
  %0 = relay.qnn.dequantize(%x, %half, %zero)
  %1 = relay.qnn.dequantize(%w, %half, %zero)
  %2 = relay.nn.conv1d(%0, %1)
  func.return %2 : !relay.tensor<[n, 1, 3], f32>
}

// Scales that vary along the sum, a weight that is not constant, and too few channels.
// CHECK-LABEL: @near_misses(
// CHECK-NOT:     relay.qnn.matmul
func.func @near_misses(%x: !x, %given: !relay.tensor<[2, 2], i8>, %thin: !relay.tensor<[n, 1], u8>)
    -> (!y, !y, !y) {
  %half = relay.constant 0.5 : !f
  %zero = relay.constant 0 : !z
  %w = relay.constant [[1, 2], [3, 4]] : !relay.tensor<[2, 2], i8>
  %row = relay.constant [[1, 2]] : !relay.tensor<[1, 2], i8>
  %scales = relay.constant [2.0, 4.0] : !relay.tensor<[2], f32>
  %0 = relay.qnn.dequantize(%x, %half, %zero)
  %1 = relay.qnn.dequantize(%w, %scales, %zero) {axis = 0}
  %2 = relay.nn.matmul(%0, %1)
  %3 = relay.qnn.dequantize(%given, %half, %zero)
  %4 = relay.nn.matmul(%0, %3)
  %5 = relay.qnn.dequantize(%thin, %half, %zero)
  %6 = relay.qnn.dequantize(%row, %half, %zero)
  %7 = relay.nn.matmul(%5, %6)
  func.return %2, %4, %7 : !y, !y, !y
}

// The attributes stay, and the scales run along the channels of the result.
// CHECK-LABEL: @convolution_by_channel(
// CHECK:         relay.qnn.conv1d({{.*}}strides = [2]
// CHECK-NEXT:    relay.constant [1.0, 2.0] : !relay.tensor<[2, 1], f32>
func.func @convolution_by_channel(%x: !relay.tensor<[n, 3, 3], u8>) -> !relay.tensor<[n, 2, 2], f32> {
  %half = relay.constant 0.5 : !f
  %zero = relay.constant 0 : !z
  %w = relay.constant [1, 2, 3, 4, 5, 6] : !relay.tensor<[2, 3, 1], i8>
  %scales = relay.constant [2.0, 4.0] : !relay.tensor<[2], f32>
  %0 = relay.qnn.dequantize(%x, %half, %zero)
  %1 = relay.qnn.dequantize(%w, %scales, %zero) {axis = 0}
  %2 = relay.nn.conv1d(%0, %1) {strides = [2]}
  func.return %2 : !relay.tensor<[n, 2, 2], f32>
}

// Data that is transposed, is no bytes, or has a scale for each column, a scale that could
// overflow, or a zero point that is no byte of its kind.
// CHECK-LABEL: @unfit_data(
// CHECK-NOT:     relay.qnn.matmul
!square = !relay.tensor<[2, 2], f32>
func.func @unfit_data(%x: !relay.tensor<[2, 2], u8>, %wide: !relay.tensor<[2, 2], i32>)
    -> (!square, !square, !square, !square, !square) {
  %half = relay.constant 0.5 : !f
  %huge = relay.constant 1.0e20 : !f
  %zero = relay.constant 0 : !z
  %negative = relay.constant -1 : !z
  %scales = relay.constant [2.0, 4.0] : !relay.tensor<[2], f32>
  %codes = relay.constant [[1, 2], [3, 4]] : !relay.tensor<[2, 2], i8>
  %w = relay.qnn.dequantize(%codes, %half, %zero)
  %0 = relay.qnn.dequantize(%x, %half, %zero)
  %1 = relay.nn.matmul(%0, %w) {transpose_a = true}
  %2 = relay.qnn.dequantize(%wide, %half, %zero)
  %3 = relay.nn.matmul(%2, %w)
  %4 = relay.qnn.dequantize(%x, %scales, %zero) {axis = 1}
  %5 = relay.nn.matmul(%4, %w)
  %6 = relay.qnn.dequantize(%x, %huge, %zero)
  %7 = relay.nn.matmul(%6, %w)
  %8 = relay.qnn.dequantize(%x, %half, %negative)
  %9 = relay.nn.matmul(%8, %w)
  func.return %1, %3, %5, %7, %9 : !square, !square, !square, !square, !square
}

// A sum of this many products could overflow int32.
// CHECK-LABEL: @long_sum(
// CHECK-NOT:     relay.qnn.matmul
func.func @long_sum(%x: !relay.tensor<[n, 33026], u8>) -> !y {
  %half = relay.constant 0.5 : !f
  %zero = relay.constant 0 : !z
  %w = relay.constant 1 : !relay.tensor<[33026, 2], i8>
  %0 = relay.qnn.dequantize(%x, %half, %zero)
  %1 = relay.qnn.dequantize(%w, %half, %zero)
  %2 = relay.nn.matmul(%0, %1)
  func.return %2 : !y
}

// Data in floats, and weights with a scale for each block.
// CHECK-LABEL: @floats_and_blocks(
// CHECK-NOT:     relay.qnn.matmul
func.func @floats_and_blocks(%x: !x, %floats: !y) -> (!y, !y) {
  %half = relay.constant 0.5 : !f
  %zero = relay.constant 0 : !z
  %codes = relay.constant [[1, 2], [3, 4]] : !relay.tensor<[2, 2], i8>
  %scales = relay.constant [2.0, 4.0] : !relay.tensor<[2, 1], f32>
  %zeros = relay.constant [0, 0] : !relay.tensor<[2, 1], i8>
  %0 = relay.qnn.dequantize(%codes, %half, %zero)
  %1 = relay.nn.matmul(%floats, %0)
  %2 = relay.qnn.dequantize(%x, %half, %zero)
  %3 = relay.qnn.dequantize(%codes, %scales, %zeros) {axis = 1, block_size = 2}
  %4 = relay.nn.matmul(%2, %3)
  func.return %1, %4 : !y, !y
}

// The result's scale moves into the constants, and saturation does the ReLU's work.
// CHECK-LABEL: @requantized(
// CHECK:         relay.qnn.matmul
// CHECK:         relay.constant [4.0, 8.0]
// CHECK:         relay.constant [12.0, 16.0]
// CHECK-NOT:     relay.nn.relu
// CHECK-NOT:     relay.clip
// CHECK:         %[[ONE:.*]] = relay.constant 1.0
// CHECK-NEXT:    relay.qnn.quantize(%{{.*}}, %[[ONE]], %zero)
func.func @requantized(%x: !x) -> !x {
  %half = relay.constant 0.5 : !f
  %quarter = relay.constant 0.25 : !f
  %zero = relay.constant 0 : !z
  %w = relay.constant [[1, 2], [3, 4]] : !relay.tensor<[2, 2], i8>
  %scales = relay.constant [2.0, 4.0] : !relay.tensor<[2], f32>
  %bias = relay.constant [3.0, 4.0] : !relay.tensor<[2], f32>
  %0 = relay.qnn.dequantize(%x, %half, %zero)
  %1 = relay.qnn.dequantize(%w, %scales, %zero)
  %2 = relay.nn.matmul(%0, %1)
  %3 = relay.add(%2, %bias)
  %4 = relay.nn.relu(%3)
  %5 = relay.qnn.quantize(%4, %quarter, %zero) {out_dtype = "uint8"}
  func.return %5 : !x
}

// The second pool has a window that holds only padding.
// CHECK-LABEL: @pools(
// CHECK:         %[[BYTES:.*]] = relay.nn.max_pool1d(%x)
// CHECK:         %[[FLOATS:.*]] = relay.nn.max_pool1d({{.*}}f32>
// CHECK-NEXT:    return %[[BYTES]], %[[FLOATS]]
func.func @pools(%x: !relay.tensor<[n, 1, 4], i8>) -> (!relay.tensor<[n, 1, 3], i8>, !relay.tensor<[n, 1, 7], f32>) {
  %half = relay.constant 0.5 : !f
  %zero = relay.constant 0 : !z
  %0 = relay.qnn.dequantize(%x, %half, %zero)
  %1 = relay.nn.max_pool1d(%0) {pool_size = [2]}
  %2 = relay.qnn.quantize(%1, %half, %zero)
  %3 = relay.nn.max_pool1d(%0) {pool_size = [2], padding = [2]}
  func.return %2, %3 : !relay.tensor<[n, 1, 3], i8>, !relay.tensor<[n, 1, 7], f32>
}

// CHECK-LABEL: @costly_function(
// CHECK-NEXT:    %[[TABLE:.*]] = relay.constant {{.*}}<[256], i8>
// CHECK-NEXT:    %[[Y:.*]] = relay.qnn.lookup(%x, %[[TABLE]])
// CHECK-NEXT:    func.return %[[Y]]
func.func @costly_function(%x: !relay.tensor<[n], i8>) -> !relay.tensor<[n], i8> {
  %half = relay.constant 0.5 : !f
  %zero = relay.constant 0 : !z
  %0 = relay.qnn.dequantize(%x, %half, %zero)
  %1 = relay.tanh(%0)
  %2 = relay.qnn.quantize(%1, %half, %zero) {out_dtype = "int8"}
  func.return %2 : !relay.tensor<[n], i8>
}
