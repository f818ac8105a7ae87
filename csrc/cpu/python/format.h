// Reads how a frozen matrix is stored, from Python's `Matrix`.
#pragma once

#include "cpu/python/tensors.h"

namespace hmlgsn {

// `values` are the matrix's, as floats.
inline MatrixFormat read_format(Tensors& tensors, py::handle matrix, const Array& values) {
  const MatrixFormat format{
      int(HMLGSN_FIELD(matrix, bits).integer()),
      tensors.floats("scales", HMLGSN_FIELD(matrix, scales), Contiguous::kAll),
      tensors.floats("balance", HMLGSN_FIELD(matrix, balance), Contiguous::kAll)};
  expect(values.dims == 2, "a matrix has shape ", values);
  expect(format.bits == 0 || format.bits == 8 || format.bits == 16,
         "whole numbers must have 8 or 16 bits, not ", format.bits);
  if (format.bits) expect_shape("scales", format.scales, {values.size[0]});
  if (format.balance.dims) expect_shape("balance", format.balance, {values.size[1]});
  return format;
}

}  // namespace hmlgsn
