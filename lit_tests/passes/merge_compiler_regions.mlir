// RUN: xrelay-opt %s -p annotate-target,merge-compiler-regions --accelerator %S/Inputs/partition_a.toml --accelerator %S/Inputs/partition_b.toml > %t.once
// RUN: filecheck %s < %t.once
// RUN: xrelay-opt %s -p annotate-target,merge-compiler-regions,merge-compiler-regions --accelerator %S/Inputs/partition_a.toml --accelerator %S/Inputs/partition_b.toml | diff - %t.once

!v = !relay.tensor<[2], f32>
!q = !relay.tensor<[2], i8>
!f = !relay.tensor<[], f32>
!z = !relay.tensor<[], i8>
!b = !relay.tensor<[], bool>

// CHECK-LABEL: @diamond_with_a_host_arm
// CHECK-NEXT:    relay.abs{{.*}}relay.region = 0 :
// CHECK-NEXT:    relay.nn.relu{{.*}}relay.region = 0 :
// CHECK-NEXT:    relay.tanh
// CHECK-NEXT:    relay.add{{.*}}relay.region = 1 :
func.func @diamond_with_a_host_arm(%x: !v) -> !v {
  %a = relay.abs(%x)
  %l = relay.nn.relu(%a)
  %h = relay.tanh(%a)
  %j = relay.add(%l, %h)
  func.return %j : !v
}

// Levels taken for each target alone would give {p, s} and {q, r}, which wait for each other.
// CHECK-LABEL: @two_targets_make_no_cycle
// CHECK-NEXT:    relay.abs{{.*}}"a", relay.region = 2 :
// CHECK-NEXT:    relay.multiply{{.*}}"b-2.0", relay.region = 12 :
// CHECK-NEXT:    relay.multiply{{.*}}"b-2.0", relay.region = 13 :
// CHECK-NEXT:    relay.abs{{.*}}"a", relay.region = 2 :
func.func @two_targets_make_no_cycle(%x: !v) -> (!v, !v) {
  %p = relay.abs(%x)
  %q = relay.multiply(%x, %x)
  %r = relay.multiply(%p, %p)
  %s = relay.abs(%q)
  func.return %r, %s : !v, !v
}

// CHECK-LABEL: @dependency_through_a_branch
// CHECK-NEXT:    relay.abs{{.*}}relay.region = 3 :
// CHECK:         relay.add{{.*}}relay.region = 4 :
func.func @dependency_through_a_branch(%x: !v, %c: !b) -> !v {
  %a = relay.abs(%x)
  %i = relay.if(%c) : !v do {
    relay.yield(%a)
  } else {
    relay.yield(%x)
  }
  %r = relay.add(%i, %a)
  func.return %r : !v
}

// CHECK-LABEL: @dependency_through_a_reference
// CHECK:         relay.abs{{.*}}relay.region = 5 :
// CHECK:         relay.nn.relu{{.*}}relay.region = 6 :
func.func @dependency_through_a_reference(%x: !v) -> !v {
  %r = relay.ref(%x)
  %a = relay.abs(%x)
  relay.ref_write(%r, %a)
  %v = relay.ref_read(%r)
  %b = relay.nn.relu(%v)
  func.return %b : !v
}

// CHECK-LABEL: @filling_a_tensor_makes_no_region
// CHECK-NEXT:    relay.dims(){{.*}}a = "it only fills a tensor that is first read outside a"
// CHECK-NEXT:    relay.negative
// CHECK-NEXT:    relay.dims(){{.*}}relay.region = 7 :
// CHECK-NEXT:    relay.concatenate{{.*}}relay.region = 7 :
func.func @filling_a_tensor_makes_no_region(%x: !relay.tensor<[n], f32>) -> !relay.tensor<[2], i64> {
  %d = relay.dims() {values = [n], shape = [1]}
  %h = relay.negative(%d)
  %e = relay.dims() {values = [2*n], shape = [1]}
  %r = relay.concatenate(%h, %e)
  func.return %r : !relay.tensor<[2], i64>
}

// CHECK-LABEL: @weights_are_dequantised_where_they_are_read
// CHECK:         relay.qnn.dequantize{{.*}}relay.region = 9 :
// CHECK-NEXT:    relay.abs{{.*}}relay.region = 8 :
// CHECK:         relay.add{{.*}}relay.region = 9 :
func.func @weights_are_dequantised_where_they_are_read(%x: !v) -> !v {
  %w = relay.constant [1, 2] : !q
  %s = relay.constant 0.5 : !f
  %z = relay.constant 0 : !z
  %d = relay.qnn.dequantize(%w, %s, %z)
  %a = relay.abs(%x)
  %h = relay.tanh(%a)
  %r = relay.add(%h, %d)
  func.return %r : !v
}

// The first dequantise op could run a region earlier, but it stays with its unit.
// CHECK-LABEL: @quantised_unit_moves_as_one
// CHECK-NEXT:    relay.qnn.dequantize{{.*}}relay.region = 11 :
// CHECK-NEXT:    relay.abs{{.*}}relay.region = 10 :
// CHECK-NEXT:    relay.negative
// CHECK-NEXT:    relay.qnn.dequantize{{.*}}relay.region = 11 :
// CHECK-NEXT:    relay.add{{.*}}relay.region = 11 :
// CHECK-NEXT:    relay.nn.relu{{.*}}relay.region = 11 :
// CHECK-NEXT:    relay.qnn.quantize{{.*}}relay.region = 11 :
func.func @quantised_unit_moves_as_one(%x: !q, %s: !f, %z: !z) -> !q {
  %d = relay.qnn.dequantize(%x, %s, %z)
  %a = relay.abs(%x)
  %h = relay.negative(%a)
  %e = relay.qnn.dequantize(%h, %s, %z)
  %t = relay.add(%d, %e)
  %u = relay.nn.relu(%t)
  %q = relay.qnn.quantize(%u, %s, %z)
  func.return %q : !q
}
