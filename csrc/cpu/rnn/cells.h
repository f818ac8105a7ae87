// Every cell that has a kernel. hmlgsn_fast/cells.py has the same names.
#pragma once

#include "cpu/rnn/gru.h"
#include "cpu/rnn/lstm.h"
#include "cpu/rnn/paper_gru.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
const CellShape* cell_named(std::string_view name) {
  for (const Cell<T>* cell : {&gru::kCell<T>, &lstm::kCell<T>, &paper_gru::kCell<T>}) {
    if (name == cell->name) return cell;
  }
  return nullptr;
}

}  // namespace hmlgsn::HMLGSN_ISA
