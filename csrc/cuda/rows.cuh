// Copies words from a strided array into shared memory, in the widest pieces that their alignment
// allows: 300 halves are 600 bytes, so the paper's rows move 8 bytes at a time.
#pragma once

#include "words.cuh"

namespace hmlgsn::cuda {

// In place of an offset: there is no such word, so its row is neither copied nor read.
constexpr int64_t kNoWord = -1;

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
Rows<T> rows_of(const Strided& array) {
  const auto [sentence_stride, word_stride, column_stride] = array.stride;
  const uint64_t starts =
      reinterpret_cast<uintptr_t>(array.data) | (sentence_stride | word_stride) * sizeof(T);
  int piece_bytes = column_stride == 1 ? 16 : sizeof(T);
  while (piece_bytes > int{sizeof(T)} && starts % piece_bytes != 0) piece_bytes /= 2;
  return {static_cast<const T*>(array.data), sentence_stride, word_stride, column_stride,
          piece_bytes};
}

// kThreads threads, of which this is `thread`, fill kRows rows of kRowBytes.
template <int kRows, int kRowBytes, int kThreads>
struct RowCopy {
  // Starts to copy the columns from `column` on; those past the first `columns` become zeros.
  // `source(row)` gives a word's offset or kNoWord, and `target(row, byte)` its shared offset.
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
    // Sources come from shared memory, and no load moves past a copy: fetch a batch, then copy it.
    constexpr int kBatch = smaller(ceil_div(kRows, kRowsPerTurn), 6);

    const int byte = thread % kPiecesPerRow * kPiece;
    const int valid = clamp(columns - byte / kBytes, 0, kPiece / kBytes) * kBytes;
    const T* first = rows.data + (valid > 0 ? column + byte / kBytes : 0) * rows.column_stride;
#pragma unroll 1
    for (int top = thread / kPiecesPerRow; top < kRows; top += kBatch * kRowsPerTurn) {
      int64_t offsets[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int row = top + i * kRowsPerTurn;
        offsets[i] = row < kRows ? source(row) : kNoWord;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (offsets[i] < 0) continue;
        const int to = target(top + i * kRowsPerTurn, byte);
        if constexpr (kPiece >= 4) {
          ptx::copy_async<kPiece>(to, first + offsets[i], valid);
        } else {
          shared<T>(to) = valid > 0 ? first[offsets[i]] : T{};
        }
      }
    }
  }
};

}  // namespace hmlgsn::cuda
