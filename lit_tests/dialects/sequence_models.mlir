// RUN: xrelay-opt %s -p infer-shapes | xrelay-opt | filecheck %s

// CHECK-LABEL: @nn_attention(
func.func @nn_attention(
    %query: !relay.tensor<[b, 4, s, 3], f32>,
    %key: !relay.tensor<[b, 2, t, 3], f32>,
    %value: !relay.tensor<[b, 2, t, 5], f32>,
    %mask: !relay.tensor<[s, t], bool>) {
  // CHECK: relay.nn.attention({{.*}} : !relay.tensor<[b, 4, s, 5], f32>
  %0 = relay.nn.attention(%query, %key, %value, %mask) {is_causal = true, softcap = 2.0}
  func.return
}

// CHECK-LABEL: @random_uniform(
func.func @random_uniform() {
  // CHECK: relay.random.uniform({{.*}} : !relay.tensor<[2, 3], f32>
  %0 = relay.random.uniform() {shape = [2, 3], seed = 1}
  func.return
}

// CHECK-LABEL: @random_normal(
func.func @random_normal() {
  // CHECK: relay.random.normal({{.*}} : !relay.tensor<[2, 3], f32>
  %0 = relay.random.normal() {shape = [2, 3], seed = 1}
  func.return
}

// CHECK-LABEL: @reverse_sequence(
func.func @reverse_sequence(
    %data: !relay.tensor<[n, 4, c], f32>,
    %seq_lengths: !relay.tensor<[n], i64>) {
  // CHECK: relay.reverse_sequence({{.*}} : !relay.tensor<[n, 4, c], f32>
  %0 = relay.reverse_sequence(%data, %seq_lengths)
  func.return
}

// CHECK-LABEL: @nn_rnn(
func.func @nn_rnn(
    %data: !relay.tensor<[4, n, k], f32>,
    %weight: !relay.tensor<[1, 2, k], f32>,
    %recurrence: !relay.tensor<[1, 2, 2], f32>,
    %bias: !relay.tensor<[1, 4], f32>,
    %lengths: !relay.tensor<[n], i32>,
    %initial_h: !relay.tensor<[1, n, 2], f32>) {
  // CHECK: relay.nn.rnn({{.*}} : !relay.tensor<[4, 1, n, 2], f32>, !relay.tensor<[1, n, 2], f32>
  %0, %1 = relay.nn.rnn(%data, %weight, %recurrence, %bias, %lengths, %initial_h)
  func.return
}

// CHECK-LABEL: @nn_gru(
func.func @nn_gru(
    %data: !relay.tensor<[4, n, 3], f32>,
    %weight: !relay.tensor<[2, 6, 3], f32>,
    %recurrence: !relay.tensor<[2, 6, 2], f32>,
    %bias: !relay.tensor<[2, 12], f32>,
    %lengths: !relay.tensor<[n], i32>,
    %initial_h: !relay.tensor<[2, n, 2], f32>) {
  // CHECK: relay.nn.gru({{.*}} : !relay.tensor<[4, 2, n, 2], f32>, !relay.tensor<[2, n, 2], f32>
  %0, %1 = relay.nn.gru(%data, %weight, %recurrence, %bias, %lengths, %initial_h) {direction = "bidirectional"}
  func.return
}

// CHECK-LABEL: @nn_lstm(
func.func @nn_lstm(
    %data: !relay.tensor<[4, n, 3], f32>,
    %weight: !relay.tensor<[1, 8, 3], f32>,
    %recurrence: !relay.tensor<[1, 8, 2], f32>,
    %bias: !relay.tensor<[1, 16], f32>,
    %lengths: !relay.tensor<[n], i32>,
    %initial_h: !relay.tensor<[1, n, 2], f32>,
    %initial_c: !relay.tensor<[1, n, 2], f32>,
    %peepholes: !relay.tensor<[1, 6], f32>) {
  // CHECK: relay.nn.lstm({{.*}} : !relay.tensor<[4, 1, n, 2], f32>, !relay.tensor<[1, n, 2], f32>, !relay.tensor<[1, n, 2], f32>
  %0, %1, %2 = relay.nn.lstm(%data, %weight, %recurrence, %bias, %lengths, %initial_h, %initial_c, %peepholes) {direction = "reverse", clip = 2.0}
  func.return
}

// CHECK-LABEL: @fft(
func.func @fft(%data: !relay.tensor<[b, n, 2], f32>) {
  // CHECK: relay.fft({{.*}} : !relay.tensor<[b, n, 2], f32>
  %0 = relay.fft(%data) {inverse = true}
  func.return
}

// CHECK-LABEL: @mel_weight_matrix(
func.func @mel_weight_matrix(
    %sample_rate: !relay.tensor<[], i32>,
    %lower_hertz: !relay.tensor<[], f32>,
    %upper_hertz: !relay.tensor<[], f32>) {
  // CHECK: relay.mel_weight_matrix({{.*}} : !relay.tensor<[9, 4], f32>
  %0 = relay.mel_weight_matrix(%sample_rate, %lower_hertz, %upper_hertz) {bins = 4, length = 16}
  func.return
}

// CHECK-LABEL: @string_concat(
func.func @string_concat(%lhs: !relay.tensor<[n, 1], string>, %rhs: !relay.tensor<[2], string>) {
  // CHECK: relay.string.concat({{.*}} : !relay.tensor<[n, 2], string>
  %0 = relay.string.concat(%lhs, %rhs)
  func.return
}

// CHECK-LABEL: @string_split(
func.func @string_split(%data: !relay.tensor<[n], string>) {
  // CHECK: relay.string.split({{.*}} : !relay.tensor<[n, ?0], string>, !relay.tensor<[n], i64>
  %0, %1 = relay.string.split(%data) {maxsplit = 1, binds = [[?0, 2]]}
  func.return
}

// CHECK-LABEL: @string_normalize(
func.func @string_normalize(%data: !relay.tensor<[1, n], string>) {
  // CHECK: relay.string.normalize({{.*}} : !relay.tensor<[1, ?0], string>
  %0 = relay.string.normalize(%data) {stopwords = ["A"], case = "upper", binds = [[?0, max(n, 1)]]}
  func.return
}

// CHECK-LABEL: @string_full_match(
func.func @string_full_match(%data: !relay.tensor<[n], string>) {
  // CHECK: relay.string.full_match({{.*}} : !relay.tensor<[n], bool>
  %0 = relay.string.full_match(%data) {pattern = "\5Cw+"}
  func.return
}
