// The cheap rules, which xDSL's own `canonicalize` applies too.
// RUN: xrelay-opt %s -p simplify --split-input-file | filecheck %s
// RUN: xrelay-opt %s -p canonicalize --split-input-file | filecheck %s
// RUN: xdsl-opt %s -p canonicalize --split-input-file | filecheck %s

!v = !relay.tensor<[2], f32>
!s = !relay.tensor<[], f32>
!b = !relay.tensor<[2], bool>
!m = !relay.tensor<[3, 2], f32>

// CHECK-LABEL: @drops_neutral_operands
// CHECK-NEXT:    func.return %x, %p
func.func @drops_neutral_operands(%x: !v, %p: !b) -> (!v, !b) {
  %one = relay.constant 1.0 : !s
  %zero = relay.constant 0.0 : !s
  %minus_zero = relay.constant -0.0 : !s
  %0 = relay.add(%minus_zero, %x)
  %1 = relay.subtract(%0, %zero)
  %2 = relay.multiply(%one, %1)
  %3 = relay.divide(%2, %one)
  %4 = relay.power(%3, %one)
  %true = relay.constant true : !relay.tensor<[], bool>
  %false = relay.constant false : !relay.tensor<[], bool>
  %5 = relay.logical_and(%p, %true)
  %6 = relay.logical_or(%false, %5)
  func.return %4, %6 : !v, !b
}

// Integers have only one zero.
// CHECK-LABEL: @drops_an_integer_zero
// CHECK-NEXT:    func.return %x
func.func @drops_an_integer_zero(%x: !relay.tensor<[2], i32>) -> !relay.tensor<[2], i32> {
  %zero = relay.constant 0 : !relay.tensor<[], i32>
  %0 = relay.add(%x, %zero)
  func.return %0 : !relay.tensor<[2], i32>
}

// CHECK-LABEL: @keeps_operands_that_are_not_neutral
// CHECK:         relay.divide
// CHECK-NEXT:    relay.subtract
// CHECK-NEXT:    relay.add
// CHECK-NEXT:    relay.multiply
// CHECK-NEXT:    relay.multiply
func.func @keeps_operands_that_are_not_neutral(%x: !v) -> !m {
  %one = relay.constant 1.0 : !s
  %zero = relay.constant 0.0 : !s
  %starts_with_one = relay.constant [1.0, 2.0] : !v
  %broadcasts = relay.constant [1.0, 1.0, 1.0, 1.0, 1.0, 1.0] : !m
  %0 = relay.divide(%one, %x)
  %1 = relay.subtract(%zero, %0)
  %2 = relay.add(%1, %zero)
  %3 = relay.multiply(%2, %starts_with_one)
  %4 = relay.multiply(%3, %broadcasts)
  func.return %4 : !m
}

// CHECK-LABEL: @decides_where
// CHECK:         %[[MIXED:.*]] = relay.where
// CHECK-NEXT:    %[[WIDER:.*]] = relay.where
// CHECK-NEXT:    func.return %x, %y, %x, %[[MIXED]], %[[WIDER]]
func.func @decides_where(%p: !b, %x: !v, %y: !v, %k: !s) -> (!v, !v, !v, !v, !v) {
  %true = relay.constant [true, true] : !b
  %false = relay.constant [false, false] : !b
  %some = relay.constant [true, false] : !b
  %0 = relay.where(%true, %x, %y)
  %1 = relay.where(%false, %x, %y)
  %2 = relay.where(%p, %x, %x)
  %3 = relay.where(%some, %x, %y)
  %4 = relay.where(%true, %k, %y)
  func.return %0, %1, %2, %3, %4 : !v, !v, !v, !v, !v
}

// CHECK-LABEL: @drops_repetitions
// CHECK-NEXT:    %[[R:.*]] = relay.nn.relu(%x)
// CHECK-NEXT:    %[[N:.*]] = relay.negative(%[[R]])
// CHECK-NEXT:    %[[A:.*]] = relay.abs(%[[N]])
// CHECK-NEXT:    func.return %[[A]], %p
func.func @drops_repetitions(%x: !v, %p: !b) -> (!v, !b) {
  %0 = relay.negative(%x)
  %1 = relay.negative(%0)
  %2 = relay.nn.relu(%1)
  %3 = relay.nn.relu(%2)
  %4 = relay.negative(%3)
  %5 = relay.abs(%4)
  %6 = relay.abs(%5)
  %7 = relay.logical_not(%p)
  %8 = relay.logical_not(%7)
  func.return %6, %8 : !v, !b
}

// CHECK-LABEL: @drops_dropout
// CHECK-NEXT:    %[[MASK:.*]] = relay.constant {{\[?}}1.0
// CHECK-NEXT:    func.return %x, %[[MASK]]
func.func @drops_dropout(%x: !v) -> (!v, !v) {
  %0, %1 = relay.nn.dropout(%x)
  func.return %0, %1 : !v, !v
}

// float64 holds every int32, but not every int64. An unsigned type holds no negative number.
// CHECK-LABEL: @shortens_casts
// CHECK-NEXT:    relay.cast(%wide) {dtype = "float64"}
// CHECK-NEXT:    %[[WIDE:.*]] = relay.cast
// CHECK-NEXT:    relay.cast(%i) {dtype = "uint16"}
// CHECK-NEXT:    %[[SIGN:.*]] = relay.cast
// CHECK-NEXT:    func.return %x, %i, %[[WIDE]], %[[SIGN]]
!i = !relay.tensor<[2], i32>
!l = !relay.tensor<[2], i64>
func.func @shortens_casts(%x: !v, %i: !i, %wide: !l) -> (!v, !i, !l, !i) {
  %0 = relay.cast(%x) {dtype = "float32"}
  %1 = relay.cast(%i) {dtype = "float64"}
  %2 = relay.cast(%1) {dtype = "int32"}
  %3 = relay.cast(%wide) {dtype = "float64"}
  %4 = relay.cast(%3) {dtype = "int64"}
  %5 = relay.cast(%i) {dtype = "uint16"}
  %6 = relay.cast(%5) {dtype = "int32"}
  func.return %0, %2, %4, %6 : !v, !i, !l, !i
}

// bfloat16 has the range of float32, and float16 has not.
// CHECK-LABEL: @keeps_casts_between_narrow_floats
// CHECK-COUNT-2: relay.cast
!h = !relay.tensor<[2], bf16>
func.func @keeps_casts_between_narrow_floats(%x: !h) -> !h {
  %0 = relay.cast(%x) {dtype = "float16"}
  %1 = relay.cast(%0) {dtype = "bfloat16"}
  func.return %1 : !h
}

// CHECK-LABEL: @keeps_an_empty_operand
// CHECK:         relay.multiply
!none = !relay.tensor<[0], f32>
func.func @keeps_an_empty_operand(%x: !none) -> !none {
  %none = relay.constant [] : !none
  %0 = relay.multiply(%x, %none)
  func.return %0 : !none
}

// A round trip that ends in another dtype is none.
// CHECK-LABEL: @keeps_casts_to_a_third_dtype
// CHECK:         %[[R:.*]] = relay.cast({{.*}}) {dtype = "int32"}
// CHECK-NEXT:    func.return %[[R]]
func.func @keeps_casts_to_a_third_dtype(%x: !v) -> !i {
  %0 = relay.cast(%x) {dtype = "float64"}
  %1 = relay.cast(%0) {dtype = "int32"}
  func.return %1 : !i
}

// -----

!c = !relay.tensor<[2, 2, 2], f32>
!x = !relay.tensor<[n, 2, 3, 4], f32>

// The other order would give [2, 0, 1], of the same type.
// CHECK-LABEL: @composes_transposes
// CHECK-NEXT:    %[[R:.*]] = relay.transpose(%x) {axes = [1, 2, 0]}
// CHECK-NEXT:    func.return %[[R]]
func.func @composes_transposes(%x: !c) -> !c {
  %0 = relay.transpose(%x) {axes = [1, 0, 2]}
  %1 = relay.transpose(%0) {axes = [0, 2, 1]}
  func.return %1 : !c
}

// CHECK-LABEL: @drops_moves_that_move_nothing
// CHECK-NEXT:    func.return %x
func.func @drops_moves_that_move_nothing(%x: !c) -> !c {
  %0 = relay.copy(%x)
  %1 = relay.reshape(%0) {newshape = [2, -1, 2]}
  %2 = relay.broadcast_to(%1) {shape = [2, 2, 2]}
  %3 = relay.tile(%2) {reps = [1, 1, 1]}
  %4 = relay.strided_slice(%3) {begin = [0], end = [5]}
  %5 = relay.transpose(%4) {axes = [0, 1, 2]}
  func.return %5 : !c
}

// CHECK-LABEL: @merges_reshapes
// CHECK-NEXT:    %[[R:.*]] = relay.reshape(%x) {newshape = [n, 24, 1], allowzero = true}
// CHECK-NEXT:    func.return %[[R]]
func.func @merges_reshapes(%x: !x) -> !relay.tensor<[n, 24, 1], f32> {
  %0 = relay.reshape(%x) {newshape = [0, 24]}
  %1 = relay.expand_dims(%0) {axis = 2}
  func.return %1 : !relay.tensor<[n, 24, 1], f32>
}

// CHECK-LABEL: @transposes_in_place
// CHECK-NEXT:    %[[R:.*]] = relay.transpose(%x) {axes = [0, 1, 3, 2]}
// CHECK-NEXT:    func.return %[[R]]
func.func @transposes_in_place(%x: !x) -> !relay.tensor<[n, 2, 4, 3], f32> {
  %0 = relay.reshape(%x) {newshape = [-1, 3, 4]}
  %1 = relay.transpose(%0) {axes = [0, 2, 1]}
  %2 = relay.reshape(%1) {newshape = [-1, 2, 4, 3]}
  func.return %2 : !relay.tensor<[n, 2, 4, 3], f32>
}

// CHECK-LABEL: @transposes_under_a_new_axis
// CHECK-NEXT:    %[[R:.*]] = relay.transpose(%x) {axes = [0, 2, 1]}
// CHECK-NEXT:    func.return %[[R]]
func.func @transposes_under_a_new_axis(%x: !c) -> !c {
  %0 = relay.expand_dims(%x) {axis = 0}
  %1 = relay.transpose(%0) {axes = [0, 1, 3, 2]}
  %2 = relay.squeeze(%1) {axis = [0]}
  func.return %2 : !c
}

// CHECK-LABEL: @transposes_without_axes_of_size_1
// CHECK-NEXT:    %[[A:.*]] = relay.reshape(%x) {newshape = [n, 2, 3, 4]
// CHECK-NEXT:    %[[R:.*]] = relay.transpose(%[[A]]) {axes = [2, 0, 1, 3]}
// CHECK-NEXT:    func.return %[[R]]
func.func @transposes_without_axes_of_size_1(%x: !relay.tensor<[n, 2, 12], f32>) -> !relay.tensor<[3, n, 2, 4], f32> {
  %0 = relay.reshape(%x) {newshape = [1, n, 2, 3, 4], allowzero = true}
  %1 = relay.transpose(%0) {axes = [3, 1, 2, 0, 4]}
  %2 = relay.squeeze(%1) {axis = [3]}
  func.return %2 : !relay.tensor<[3, n, 2, 4], f32>
}

// The merged axis moves, and the last reshape is to another shape.
// CHECK-LABEL: @keeps_other_transposes_between_reshapes
// CHECK-NEXT:    relay.reshape
// CHECK-NEXT:    relay.transpose({{.*}}[1, 0]
// CHECK-NEXT:    relay.reshape
// CHECK-NEXT:    relay.reshape
// CHECK-NEXT:    relay.transpose({{.*}}[0, 2, 1]
// CHECK-NEXT:    relay.reshape
func.func @keeps_other_transposes_between_reshapes(%c: !c, %x: !x) -> (!c, !x) {
  %0 = relay.reshape(%c) {newshape = [4, 2]}
  %1 = relay.transpose(%0) {axes = [1, 0]}
  %2 = relay.reshape(%1) {newshape = [2, 2, 2]}
  %3 = relay.reshape(%x) {newshape = [-1, 3, 4]}
  %4 = relay.transpose(%3) {axes = [0, 2, 1]}
  %5 = relay.reshape(%4) {newshape = [-1, 2, 3, 4]}
  func.return %2, %5 : !c, !x
}

// The result's shape is the right one for a transpose, but the first reshape splits another axis.
// CHECK-LABEL: @keeps_a_transpose_of_other_axes
// CHECK-NEXT:    relay.reshape
// CHECK-NEXT:    relay.transpose
// CHECK-NEXT:    relay.reshape
func.func @keeps_a_transpose_of_other_axes(%x: !relay.tensor<[2, 3, 4], f32>) -> !relay.tensor<[2, 4, 3], f32> {
  %0 = relay.reshape(%x) {newshape = [2, 2, 6]}
  %1 = relay.transpose(%0) {axes = [0, 2, 1]}
  %2 = relay.reshape(%1) {newshape = [2, 4, 3]}
  func.return %2 : !relay.tensor<[2, 4, 3], f32>
}

// Only the run can tell whether this shape fits.
// CHECK-LABEL: @keeps_a_run_time_reshape
// CHECK-NEXT:    %[[R:.*]] = relay.reshape(%x) {newshape = %shape
// CHECK:         relay.reshape(%[[R]])
func.func @keeps_a_run_time_reshape(%x: !c, %shape: !relay.tensor<[2], i64>) -> !relay.tensor<[?0*?1], f32> {
  %0 = relay.reshape(%x) {newshape = %shape, binds = [[?0, none], [?1, none]]}
  %1 = relay.reshape(%0) {newshape = [-1]}
  func.return %1 : !relay.tensor<[?0*?1], f32>
}

// CHECK-LABEL: @drops_empty_parts
// CHECK-NEXT:    %[[R:.*]] = relay.concatenate(%x, %some)
// CHECK-NEXT:    func.return %x, %[[R]]
func.func @drops_empty_parts(%x: !c, %none: !relay.tensor<[0, 2, 2], f32>, %some: !relay.tensor<[k, 2, 2], f32>)
    -> (!c, !relay.tensor<[k+2, 2, 2], f32>) {
  %0 = relay.concatenate(%none, %x)
  %1 = relay.concatenate(%x, %some)
  func.return %0, %1 : !c, !relay.tensor<[k+2, 2, 2], f32>
}

// -----

!x = !relay.tensor<[n], f32>
!i = !relay.tensor<[1], i32>

// CHECK-LABEL: @folds_small_constants_and_dims
// CHECK-NEXT:    %[[R:.*]] = relay.dims() {values = [n-9], shape = [1], dtype = "int32"}
// CHECK-NEXT:    func.return %[[R]]
func.func @folds_small_constants_and_dims(%x: !x) -> !i {
  relay.guard [0 <= n] ()
  %three = relay.constant [3] : !i
  %nine = relay.multiply(%three, %three)
  %n = relay.shape_of(%x)
  %r = relay.subtract(%n, %nine)
  func.return %r : !i
}

// CHECK-LABEL: @folds_a_static_shape
// CHECK-NEXT:    %[[R:.*]] = relay.constant [5]
// CHECK-NEXT:    func.return %[[R]]
func.func @folds_a_static_shape(%x: !relay.tensor<[5], f32>) -> !i {
  %r = relay.shape_of(%x)
  func.return %r : !i
}

// CHECK-LABEL: @keeps_arithmetic_that_may_wrap
// CHECK:         %[[P:.*]] = relay.multiply
// CHECK-NEXT:    relay.divide(%[[P]],
func.func @keeps_arithmetic_that_may_wrap(%x: !x) -> !i {
  %k = relay.constant [40000] : !i
  %n = relay.shape_of(%x)
  %p = relay.multiply(%n, %k)
  %r = relay.divide(%p, %k)
  func.return %r : !i
}

// An argument that turns out to be known moves into its op, and later types follow.
// CHECK-LABEL: @absorbs_arguments
// CHECK-SAME:    -> !relay.tensor<[n], f32>
// CHECK-NEXT:    %[[F:.*]] = relay.full(%v) {shape = [n]} :
// CHECK-NEXT:    relay.exp(%[[F]]) : !relay.tensor<[n], f32>
func.func @absorbs_arguments(%x: !x, %v: !relay.tensor<[], f32>) -> !relay.tensor<[?0], f32> {
  %n = relay.shape_of(%x)
  %0 = relay.full(%v) {shape = %n, binds = [[?0, none]]}
  %1 = relay.exp(%0)
  func.return %1 : !relay.tensor<[?0], f32>
}

// CHECK-LABEL: @projects_a_known_tuple
// CHECK-NEXT:    func.return %y
func.func @projects_a_known_tuple(%x: !x, %y: !x) -> !x {
  %t = relay.tuple(%x, %y)
  %r = relay.project(%t) {index = 1}
  func.return %r : !x
}

// CHECK-LABEL: @takes_only_a_known_branch
// CHECK-NEXT:    %[[T:.*]] = relay.tanh(%x)
// CHECK-NEXT:    relay.if(%c)
// CHECK-NEXT:      relay.yield(%[[T]])
func.func @takes_only_a_known_branch(%c: !relay.tensor<[], bool>, %x: !x) -> !x {
  %false = relay.constant false : !relay.tensor<[], bool>
  %0 = relay.if(%false) do {
    relay.yield(%x)
  } else {
    %t = relay.tanh(%x)
    relay.yield(%t)
  }
  %1 = relay.if(%c) do {
    relay.yield(%0)
  } else {
    relay.yield(%x)
  }
  func.return %1 : !x
}
