// RUN: xrelay-opt %s -p merge-composite,annotate-target,merge-compiler-regions --accelerator %S/Inputs/partition_large.toml --accelerator %S/Inputs/partition_b.toml | filecheck %s

!v = !relay.tensor<[2], f32>

// A composite counts as the ops in it. One in a region that is too small is dissolved, and the
// next target takes its ops.
// CHECK-LABEL: @main
// CHECK-NEXT:    relay.call @[[KEPT:[a-z_0-9]+]]({{.*}}relay.target = "large", relay.region = 0
// CHECK-NEXT:    relay.abs{{.*}}relay.target = "large", relay.region = 0
// CHECK-NEXT:    relay.tanh
// CHECK-NEXT:    relay.add{{.*}}"a region of 2 ops, large needs at least 3"}, relay.target = "b-2.0", relay.region = 1
// CHECK-NEXT:    relay.multiply{{.*}}relay.target = "b-2.0", relay.region = 1
// CHECK:       func.func private @[[KEPT]](
// CHECK-NOT:   func.func
func.func @main(%x: !v) -> !v {
  %a = relay.add(%x, %x)
  %m = relay.multiply(%a, %x)
  %b = relay.abs(%m)
  %h = relay.tanh(%b)
  %c = relay.add(%h, %x)
  %r = relay.multiply(%c, %x)
  func.return %r : !v
}
