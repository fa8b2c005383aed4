// RUN: xrelay-opt %s -p partition-graph --split-input-file --verify-diagnostics | filecheck %s

// CHECK: a path leaves this op's group and comes back to it
func.func @main(%x: !relay.tensor<[2], f32>) -> !relay.tensor<[2], f32> {
  %a = relay.abs(%x) attributes {relay.target = "npu", relay.region = 0}
  %h = relay.tanh(%a)
  %b = relay.abs(%h) attributes {relay.target = "npu", relay.region = 0}
  func.return %b : !relay.tensor<[2], f32>
}

// -----

// CHECK: ref at {{.*}}: 'relay.target' must be a name, on a tensor op or a composite's call
func.func @main(%x: !relay.tensor<[2], f32>) {
  %r = relay.ref(%x) attributes {relay.target = "npu"}
  func.return
}

// -----

// CHECK: abs at {{.*}}: 'relay.region' must be an integer, beside 'relay.target'
func.func @main(%x: !relay.tensor<[2], f32>) {
  %a = relay.abs(%x) attributes {relay.region = 0}
  func.return
}
