// The arguments of searchsorted, checked against each other.
#pragma once

#include "arguments.h"

namespace kbench {

struct Search {
  Tensor out, sequence, values;
  const int64_t* sorter = nullptr;
  int64_t length;   // of one sequence
  int64_t per_row;  // values for each sequence
  bool right;

  Search(Argument written, Argument sorted, Argument sought, Argument order, Argument size, Argument side)
      : out(written.tensor()),
        sequence(sorted.tensor()),
        values(sought.tensor()),
        length(size.integer()),
        right(side.integer()) {
    require(out.contiguous && sequence.contiguous && values.contiguous, "not contiguous");
    require(same_dtype(sequence.dtype, values.dtype), "the sequence and the values differ in dtype");
    require(same_dtype(out.dtype, {kDLInt, 32, 1}) || same_dtype(out.dtype, {kDLInt, 64, 1}),
            "out must be int32 or int64");
    require(length > 0 && sequence.numel % length == 0, "the length does not divide the sequence");
    const int64_t rows = sequence.numel / length;
    require(out.numel == values.numel && values.numel % rows == 0, "the sizes do not agree");
    per_row = values.numel / rows;
    if (!order.is_none()) {
      const Tensor indices = order.tensor();
      require(indices.contiguous && indices.numel == sequence.numel && same_dtype(indices.dtype, {kDLInt, 64, 1}),
              "the sorter does not fit the sequence");
      sorter = reinterpret_cast<const int64_t*>(indices.data);
    }
  }
};

}  // namespace kbench
