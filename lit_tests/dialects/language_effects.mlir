// RUN: xdsl-opt %s -p cse,dce,canonicalize | filecheck %s

!f = !relay.tensor<[], f32>
!cell = !relay.ref<!f>
!action = !relay.fn<() -> ()>

// CHECK-LABEL: @cells_are_not_merged_but_unused_ones_go
// CHECK-NEXT:    %a = relay.ref(%x)
// CHECK-NEXT:    %b = relay.ref(%x)
// CHECK-NEXT:    func.return %a, %b
func.func @cells_are_not_merged_but_unused_ones_go(%x: !f) -> (!cell, !cell) {
  %a = relay.ref(%x)
  %b = relay.ref(%x)
  %unused = relay.ref(%x)
  func.return %a, %b : !cell, !cell
}

// CHECK-LABEL: @reads_merge_up_to_a_write_or_an_unknown_call
// CHECK:         relay.ref_write
// CHECK:         relay.apply
// CHECK:         func.return %a, %a, %c, %d
func.func @reads_merge_up_to_a_write_or_an_unknown_call(%r: !cell, %x: !f, %g: !action) -> (!f, !f, !f, !f) {
  %a = relay.ref_read(%r)
  %b = relay.ref_read(%r)
  relay.ref_write(%r, %x)
  %c = relay.ref_read(%r)
  relay.apply(%g)
  %d = relay.ref_read(%r)
  func.return %a, %b, %c, %d : !f, !f, !f, !f
}

// CHECK-LABEL: @a_closure_reads_when_it_is_called
// CHECK:         relay.closure
// CHECK-NEXT:      %later = relay.ref_read(%r)
// CHECK-NOT:     relay.closure
func.func @a_closure_reads_when_it_is_called(%r: !cell) -> (!f, !relay.fn<() -> (!f)>) {
  %now = relay.ref_read(%r)
  %g = relay.closure() : !relay.fn<() -> (!f)> do {
    %later = relay.ref_read(%r)
    relay.yield(%later)
  }
  %unused = relay.closure() : !action do {
    relay.ref_write(%r, %now)
    relay.yield()
  }
  func.return %now, %g : !f, !relay.fn<() -> (!f)>
}

// CHECK-LABEL: @calls_have_the_effects_of_their_callee
// CHECK-NEXT:    %a = relay.call @fresh(%x)
// CHECK-NEXT:    %b = relay.call @fresh(%x)
func.func @calls_have_the_effects_of_their_callee(%x: !f) -> (!cell, !cell) {
  %a = relay.call @fresh(%x) : !cell
  %b = relay.call @fresh(%x) : !cell
  func.return %a, %b : !cell, !cell
}

func.func private @fresh(%x: !f) -> !cell {
  %r = relay.ref(%x)
  func.return %r : !cell
}

// CHECK-LABEL: @bodies_that_differ_only_in_a_checked_dim
// CHECK:         relay.ascribe(%x) : !relay.tensor<[2], f32>
// CHECK:         relay.ascribe(%x) : !relay.tensor<[3], f32>
func.func @bodies_that_differ_only_in_a_checked_dim(%x: !relay.unsized<[?], f32>) -> (!relay.fn<() -> (!f)>, !relay.fn<() -> (!f)>) {
  %a = relay.closure() : !relay.fn<() -> (!f)> do {
    %y = relay.ascribe(%x) : !relay.tensor<[2], f32>
    %s = relay.sum(%y)
    relay.yield(%s)
  }
  %b = relay.closure() : !relay.fn<() -> (!f)> do {
    %y = relay.ascribe(%x) : !relay.tensor<[3], f32>
    %s = relay.sum(%y)
    relay.yield(%s)
  }
  func.return %a, %b : !relay.fn<() -> (!f)>, !relay.fn<() -> (!f)>
}
