// Copies words from a strided array into shared memory, in the widest pieces that their alignment
// allows: 300 halves are 600 bytes, so the paper's rows move 8 bytes at a time.
#pragma once

#include "words.cuh"

namespace hmlgsn::cuda {

// In place of an offset: there is no such word. It keeps an address aligned, though none is read.
constexpr int64_t kNoWord = -16;

// A [sentences, padded_length, columns] array.
template <typename T>
struct Rows {
  const T* data;
  int64_t sentence_stride;
  int64_t word_stride;
  int64_t column_stride;
  int piece_bytes;

  __device__ int64_t offset_of(const Word& word) const {
    return word.sentence * sentence_stride + word.time * word_stride;
  }
};

template <typename T>
Rows<T> rows_of(const Strided& array, int columns) {
  const auto [sentence_stride, word_stride, column_stride] = array.stride;
  const uint64_t borders = reinterpret_cast<uintptr_t>(array.data) |
                           (sentence_stride | word_stride | columns) * sizeof(T);
  int piece_bytes = column_stride == 1 ? 16 : sizeof(T);
  while (piece_bytes > int{sizeof(T)} && borders % piece_bytes != 0) piece_bytes /= 2;
  return {static_cast<const T*>(array.data), sentence_stride, word_stride, column_stride,
          piece_bytes};
}

// kThreads threads, of which this is `thread`, fill kRows rows of kRowBytes that lie kPitch apart.
template <int kRows, int kRowBytes, int kPitch, int kThreads>
struct RowCopy {
  // Starts to copy the columns from `column` on; those past the first `columns` become zeros.
  // `source(row)` gives a word's offset or kNoWord, and `target(row, byte)` its shared offset,
  // whose pattern repeats every eight rows.
  template <typename T, typename Source, typename Target>
  __device__ __forceinline__ static void start(const Rows<T>& rows, int column, int columns,
                                               int thread, Source source, Target target) {
    if (rows.piece_bytes == 16) return in_pieces<16>(rows, column, columns, thread, source, target);
    if constexpr (sizeof(T) < 8) {
      if (rows.piece_bytes == 8) return in_pieces<8>(rows, column, columns, thread, source, target);
    }
    if constexpr (sizeof(T) < 4) {
      if (rows.piece_bytes == 4) return in_pieces<4>(rows, column, columns, thread, source, target);
    }
    in_pieces<sizeof(T)>(rows, column, columns, thread, source, target);
  }

  template <int kPiece, typename T, typename Source, typename Target>
  __device__ __forceinline__ static void in_pieces(const Rows<T>& rows, int column, int columns,
                                                   int thread, Source source, Target target) {
    constexpr int kBytes = sizeof(T);
    constexpr int kPiecesPerRow = kRowBytes / kPiece;
    constexpr int kRowsPerTurn = kThreads / kPiecesPerRow;
    static_assert(kThreads % kPiecesPerRow == 0);
    constexpr int kTurns = ceil_div(kRows, kRowsPerTurn);
    constexpr int kPeriod = ceil_div(8, kRowsPerTurn);
    // Sources come from shared memory, and no load moves past a copy: fetch a batch, then copy it.
    constexpr int kBatch = kPiece >= 8 ? 10 : 4;

    const int byte = thread % kPiecesPerRow * kPiece;
    const int own_row = thread / kPiecesPerRow;
    const bool past_the_columns = byte / kBytes >= columns;
    const int64_t column_bytes = kPiece > kBytes ? kBytes : rows.column_stride * kBytes;
    const T* first = reinterpret_cast<const T*>(reinterpret_cast<const char*>(rows.data) +
                                                (column + byte / kBytes) * column_bytes);
    // Narrow pieces are rare and many, so their loop stays rolled.
#pragma unroll(kPiece >= 8 ? kTurns : 1)
    for (int turn = 0; turn < kTurns; turn += kBatch) {
      const auto row = [&](int i) { return own_row + (turn + i) * kRowsPerTurn; };
      const auto exists = [&](int i) {
        return turn + i < kRows / kRowsPerTurn || (turn + i < kTurns && row(i) < kRows);
      };
      int64_t offsets[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) offsets[i] = exists(i) ? source(row(i)) : kNoWord;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (!exists(i)) continue;
        const int to = target(row(i % kPeriod), byte) + (i - i % kPeriod) * kRowsPerTurn * kPitch;
        const bool zeros = past_the_columns || offsets[i] < 0;
        if constexpr (kPiece >= 4) {
          ptx::copy_async<kPiece>(to, first + offsets[i], zeros);
        } else {
          shared<T>(to) = ptx::load_or_zero(first + offsets[i], !zeros);
        }
      }
    }
  }
};

}  // namespace hmlgsn::cuda
