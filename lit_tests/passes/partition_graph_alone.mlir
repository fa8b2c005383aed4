// The last two passes need only the attributes.
// RUN: xrelay-opt %s -p partition-graph | filecheck %s --check-prefix=UNMERGED
// RUN: xrelay-opt %s -p merge-compiler-regions | xrelay-opt -p partition-graph | filecheck %s --check-prefix=MERGED
// RUN: xrelay-opt %s -p merge-compiler-regions,partition-graph,fuse-ops | filecheck %s --check-prefix=FUSED
// RUN: xrelay-opt %s -p merge-compiler-regions,partition-graph,inline | filecheck %s --check-prefix=INLINED

// UNMERGED:      relay.call @npu_0
// UNMERGED-NEXT: relay.call @npu_1
// UNMERGED-NEXT: relay.tanh

// MERGED:      relay.call @npu_0
// MERGED-NEXT: relay.tanh

// FUSED:      relay.call @npu_0
// FUSED-NEXT: relay.call @fused
// FUSED-NEXT: func.return
// FUSED:      func.func private @npu_0
// FUSED-NEXT: relay.abs
// FUSED-NEXT: relay.exp

// INLINED:      relay.abs(%x) :
// INLINED-NEXT: relay.exp
// INLINED-NEXT: relay.tanh
// INLINED-NOT:  func.func

!v = !relay.tensor<[2], f32>

func.func @main(%x: !v) -> !v {
  %a = relay.abs(%x) attributes {relay.target = "npu"}
  %b = relay.exp(%a) attributes {relay.target = "npu"}
  %c = relay.tanh(%b)
  %d = relay.negative(%c)
  func.return %d : !v
}
