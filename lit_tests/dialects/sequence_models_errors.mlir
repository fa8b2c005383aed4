// RUN: xrelay-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: nn.attention{{.*}}share
func.func @main(
    %query: !relay.tensor<[1, 3, 2, 4], f32>,
    %key: !relay.tensor<[1, 2, 2, 4], f32>,
    %value: !relay.tensor<[1, 2, 2, 4], f32>) {
  %0 = relay.nn.attention(%query, %key, %value)
  func.return
}

// -----

// CHECK: random.uniform{{.*}}must be a float
func.func @main() {
  %0 = relay.random.uniform() {shape = [2], dtype = "int32"}
  func.return
}

// -----

// CHECK: reverse_sequence{{.*}}a length for each sequence
func.func @main(
    %data: !relay.tensor<[2, 4], f32>,
    %seq_lengths: !relay.tensor<[3], i64>) {
  %0 = relay.reverse_sequence(%data, %seq_lengths)
  func.return
}

// -----

// CHECK: nn.rnn{{.*}}'weight' fits the layer
func.func @main(
    %data: !relay.tensor<[4, 1, 3], f32>,
    %weight: !relay.tensor<[1, 2, 5], f32>,
    %recurrence: !relay.tensor<[1, 2, 2], f32>,
    %bias: !relay.tensor<[1, 4], f32>,
    %lengths: !relay.tensor<[1], i32>,
    %initial_h: !relay.tensor<[1, 1, 2], f32>) {
  %0, %1 = relay.nn.rnn(%data, %weight, %recurrence, %bias, %lengths, %initial_h)
  func.return
}

// -----

// CHECK: fft{{.*}}1 or 2 parts
func.func @main(%data: !relay.tensor<[4, 3], f32>) {
  %0 = relay.fft(%data)
  func.return
}

// -----

// CHECK: string.normalize{{.*}}one row
func.func @main(%data: !relay.tensor<[2, 2], string>) {
  %0 = relay.string.normalize(%data)
  func.return
}

// -----

// CHECK: string.full_match{{.*}}not supported
func.func @main(%data: !relay.tensor<[n], string>) {
  %0 = relay.string.full_match(%data) {pattern = "[[:alpha:]]"}
  func.return
}
