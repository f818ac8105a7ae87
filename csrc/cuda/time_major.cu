// The copies around cuDNN that time_major.h describes. All four wait on memory, so they are plain:
// a warp takes one position at a time, and its lanes take adjacent columns.
#include "time_major.h"

#include "launch.cuh"
#include "rows.cuh"

namespace hmlgsn::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kLanes;
// As many threads as any of these GPUs can hold.
constexpr int kBlocksPerProcessor = 6;

template <typename T>
using SumOf = typename Arithmetic<T, false>::Sum;

struct Position {
  int64_t sentence;
  int64_t time;
  int64_t length;

  __device__ bool real() const { return time < length; }
  // Its own inverse, with padding left in place, so each cell has one writer.
  __device__ int64_t step(int direction) const {
    return direction == 1 && real() ? length - 1 - time : time;
  }
  __device__ int64_t row(const Batch& batch) const { return sentence * batch.padded_length + time; }
  __device__ int64_t time_major_row(const Batch& batch, int direction) const {
    return step(direction) * batch.sentences + sentence;
  }
};

// Deals the first `times` positions of each sentence to the grid's warps.
template <typename Body>
__device__ __forceinline__ void for_each_position(const Batch& batch, int64_t times, Body body) {
  const int64_t warps = int64_t{gridDim.x} * kWarps;
  for (int64_t i = int64_t{blockIdx.x} * kWarps + threadIdx.x / kLanes; i < batch.sentences * times;
       i += warps) {
    body(Position{i / times, i % times, length_of(batch, i / times)});
  }
}

template <typename Parameters>
void launch(int64_t times, void (*kernel)(Parameters), Parameters p) {
  const Device device(p.queue);
  const int64_t blocks = ceil_div(p.batch.sentences * times, kWarps);
  device.launch(kernel, smaller(blocks, device.processors() * kBlocksPerProcessor), kThreads, 0, p);
}

template <typename T>
__device__ __forceinline__ T at(const Strided& array, int64_t i, int64_t j, int64_t k) {
  return static_cast<const T*>(
      array.data)[i * array.stride[0] + j * array.stride[1] + k * array.stride[2]];
}

// Strides and columns count pieces. A piece is one value, or as many as the alignment allows.
template <typename Piece>
struct ArrangeParameters : Sequences {
  int columns[2];
  Strided parts[2];
  Piece* words[2];
  uint16_t* start;
  int64_t start_halves;  // for each sentence
};

template <typename Piece>
__global__ void __launch_bounds__(kThreads)
    arrange_kernel(const __grid_constant__ ArrangeParameters<Piece> p) {
  // Three loads in flight take in the paper's word, of 79 pieces, at once.
  constexpr int kBatch = 3;
  const int columns = p.columns[0] + p.columns[1];
  for_each_position(p.batch, p.batch.padded_length, [&](const Position& position) {
#pragma unroll 1
    for (int first = lane_index(); first < columns; first += kBatch * kLanes) {
      Piece pieces[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int column = first + i * kLanes, part = column >= p.columns[0];
        if (!position.real() || column >= columns) continue;
        pieces[i] = at<Piece>(p.parts[part], position.sentence, position.time,
                              column - part * p.columns[0]);
      }
#pragma unroll 1
      for (int d = 0; d < p.directions; ++d) {
        Piece* word = p.words[d] + position.time_major_row(p.batch, d) * columns + first;
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (first + i * kLanes < columns) word[i * kLanes] = pieces[i];
        }
      }
    }
    if (position.time > 0) return;
#pragma unroll 1
    for (int64_t i = lane_index(); i < p.start_halves; i += kLanes) {
      p.start[position.sentence * p.start_halves + i] = 0;
    }
  });
}

template <typename Piece>
void launch_arrange(const Sequences& s, int value_bytes, const Columns& columns,
                    const TwoInputs& parts, const TwoOutputs& words, void* start) {
  const int values = sizeof(Piece) / value_bytes;
  ArrangeParameters<Piece> p{s};
  for (int i = 0; i < 2; ++i) {
    const auto [sentence_stride, word_stride, column_stride] = parts[i].stride;
    p.columns[i] = columns[i] / values;
    p.parts[i] = {parts[i].data, {sentence_stride / values, word_stride / values, column_stride}};
    p.words[i] = static_cast<Piece*>(words[i]);
  }
  p.start = static_cast<uint16_t*>(start);
  p.start_halves = int64_t{s.hidden} * value_bytes / 2;
  launch(s.batch.padded_length, arrange_kernel<Piece>, p);
}

template <typename T>
struct ArrangeBackwardParameters : Sequences {
  int columns[2];
  Strided grad_words[2];
  T* grad_parts[2];
};

template <typename T>
__global__ void __launch_bounds__(kThreads)
    arrange_backward_kernel(const __grid_constant__ ArrangeBackwardParameters<T> p) {
  for_each_position(p.batch, p.batch.padded_length, [&](const Position& position) {
#pragma unroll 1
    for (int part = 0; part < 2; ++part) {
      if (p.grad_parts[part] == nullptr) continue;
      T* word = p.grad_parts[part] + position.row(p.batch) * p.columns[part];
#pragma unroll 1
      for (int c = lane_index(); c < p.columns[part]; c += kLanes) {
        SumOf<T> sum = 0;
#pragma unroll
        for (int d = 0; d < 2; ++d) {
          if (d >= p.directions || !position.real()) continue;
          sum += SumOf<T>(
              at<T>(p.grad_words[d], position.step(d), position.sentence, part * p.columns[0] + c));
        }
        word[c] = T(sum);
      }
    }
  });
}

template <typename T>
struct PoolParameters : Sequences {
  Pooling pooling;
  int64_t times;  // only kStates has work for each position
  Strided states[2];
  T* kept;
  T* last;
};

template <typename T>
__global__ void __launch_bounds__(kThreads)
    pool_kernel(const __grid_constant__ PoolParameters<T> p) {
  using Sum = SumOf<T>;
  const int columns = p.directions * p.hidden;
  for_each_position(p.batch, p.times, [&](const Position& position) {
    const int64_t sentence = position.sentence, length = position.length;
#pragma unroll 1
    for (int c = lane_index(); c < columns; c += kLanes) {
      const int d = c >= p.hidden, unit = c - d * p.hidden;
      const auto state = [&](int64_t step) { return at<T>(p.states[d], step, sentence, unit); };
      if (p.pooling == Pooling::kStates) {
        p.kept[position.row(p.batch) * columns + c] =
            position.real() ? state(position.step(d)) : T(Sum(0));
      } else if (p.pooling == Pooling::kMean) {
        // The sum of a long text would lose its low bits in float.
        double sum = 0;
#pragma unroll 4
        for (int64_t step = 0; step < length; ++step) sum += Sum(state(step));
        p.kept[sentence * columns + c] = T(Sum(sum) / Sum(larger(length, 1)));
      }
      if (position.time > 0) continue;
      p.last[(d * p.batch.sentences + sentence) * p.hidden + unit] =
          length > 0 ? state(length - 1) : T(Sum(0));
    }
  });
}

template <typename T>
struct PoolBackwardParameters : Sequences {
  Pooling pooling;
  Strided grad_kept;  // with a stride of zero over positions, for a mean
  Strided grad_last;
  T* grad_states[2];
};

template <typename T>
__global__ void __launch_bounds__(kThreads)
    pool_backward_kernel(const __grid_constant__ PoolBackwardParameters<T> p) {
  using Sum = SumOf<T>;
  for_each_position(p.batch, p.batch.padded_length, [&](const Position& position) {
#pragma unroll 1
    for (int c = lane_index(); c < p.directions * p.hidden; c += kLanes) {
      const int d = c >= p.hidden, unit = c - d * p.hidden;
      Sum sum = 0;
      if (p.grad_kept.data != nullptr && position.real()) {
        sum = Sum(at<T>(p.grad_kept, position.sentence, position.time, c));
        if (p.pooling == Pooling::kMean) sum /= Sum(position.length);
      }
      if (p.grad_last.data != nullptr && position.step(d) == position.length - 1) {
        sum += Sum(at<T>(p.grad_last, d, position.sentence, unit));
      }
      p.grad_states[d][position.time_major_row(p.batch, d) * p.hidden + unit] = T(sum);
    }
  });
}

}  // namespace

void arrange(const Sequences& s, const Columns& columns, const TwoInputs& parts,
             const TwoOutputs& words, void* start) {
  int value_bytes = 0, piece_bytes = 16;
  with_arithmetic(s.precision, [&](auto a) {
    using T = typename decltype(a)::T;
    value_bytes = sizeof(T);
    for (int i = 0; i < 2 && columns[i] > 0; ++i) {
      piece_bytes = smaller(piece_bytes, rows_of<T>(parts[i], columns[i]).piece_bytes);
    }
  });
  const auto run = piece_bytes == 16  ? launch_arrange<Vector<uint32_t, 4>>
                   : piece_bytes == 8 ? launch_arrange<uint64_t>
                   : piece_bytes == 4 ? launch_arrange<uint32_t>
                                      : launch_arrange<uint16_t>;
  run(s, value_bytes, columns, parts, words, start);
}

void arrange_backward(const Sequences& s, const Columns& columns, const TwoInputs& grad_words,
                      const TwoOutputs& grad_parts) {
  with_arithmetic(s.precision, [&](auto a) {
    using T = typename decltype(a)::T;
    launch(s.batch.padded_length, arrange_backward_kernel<T>,
           {s,
            {columns[0], columns[1]},
            {grad_words[0], grad_words[1]},
            {static_cast<T*>(grad_parts[0]), static_cast<T*>(grad_parts[1])}});
  });
}

void pool(const Sequences& s, Pooling pooling, const TwoInputs& states, void* kept, void* last) {
  const int64_t times = pooling == Pooling::kStates ? s.batch.padded_length : 1;
  with_arithmetic(s.precision, [&](auto a) {
    using T = typename decltype(a)::T;
    launch(
        times, pool_kernel<T>,
        {s, pooling, times, {states[0], states[1]}, static_cast<T*>(kept), static_cast<T*>(last)});
  });
}

void pool_backward(const Sequences& s, Pooling pooling, const Strided& grad_kept,
                   const Strided& grad_last, const TwoOutputs& grad_states) {
  const Strided spread{grad_kept.data, {grad_kept.stride[0], 0, grad_kept.stride[1]}};
  with_arithmetic(s.precision, [&](auto a) {
    using T = typename decltype(a)::T;
    launch(s.batch.padded_length, pool_backward_kernel<T>,
           {s,
            pooling,
            pooling == Pooling::kMean ? spread : grad_kept,
            grad_last,
            {static_cast<T*>(grad_states[0]), static_cast<T*>(grad_states[1])}});
  });
}

}  // namespace hmlgsn::cuda
