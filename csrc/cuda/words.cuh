// Finds the real words of a padded batch, without a prefix sum of the lengths made beforehand.
//
// A `position` indexes the flat [sentences x padded_length] grid. The grid is cut into equal spans,
// and a block numbers the real words of its span 0, 1, 2, ... across sentence borders. Tiles are
// runs of those numbers, so short sentences share a tile and padding is in none.
#pragma once

#include "common.cuh"

namespace hmlgsn::cuda {

// A tile is staged with this many words on each side, which serves widths up to 7. Wider filters
// take several windows of shifts, centred on multiples of kWindow.
constexpr int kHalo = 3;
constexpr int kWindow = 2 * kHalo + 1;

// The windows that a filter needs on each side of the middle one.
__host__ __device__ constexpr int side_windows(int radius) { return (radius + kHalo) / kWindow; }

__device__ __forceinline__ int64_t length_of(const Batch& batch, int64_t sentence) {
  if (batch.lengths == nullptr) return batch.padded_length;
  return clamp(batch.lengths[sentence], 0, batch.padded_length);
}

// A run of shifts from a word to its neighbours. The default is empty.
struct Shifts {
  int first = 0;
  int last = -1;

  __device__ bool has(int shift) const { return first <= shift && shift <= last; }
  __device__ int count() const { return larger(last - first + 1, 0); }
};

struct Word {
  int64_t sentence = 0;
  int64_t time = 0;
  Shifts reach;  // those that stay in the sentence; none if there is no such word
};

struct Spans {
  Batch batch;
  int64_t count;
  int64_t positions_each;
};

// About `wanted` spans, of at least `shortest` positions.
inline Spans cut_into_spans(const Batch& batch, int64_t wanted, int64_t shortest) {
  const int64_t positions = batch.sentences * batch.padded_length;
  const int64_t each = clamp(ceil_div(positions, larger(wanted, 1)), shortest, kMaxExtent);
  return {batch, ceil_div(positions, each), each};
}

// One warp's walk through one span. Its lanes make every call together.
class Span {
 public:
  __device__ Span(const Spans& spans, int64_t index)
      : batch_(spans.batch),
        begin_(index * spans.positions_each),
        size_(smaller(batch_.sentences * batch_.padded_length - begin_, spans.positions_each)),
        sentence_(begin_ / batch_.padded_length) {
    int own = 0;
    for (int64_t s = sentence_ + lane_index(); reaches(s); s += kLanes) own += words_in(s);
    words_ = __reduce_add_sync(kAllLanes, own);
  }

  __device__ int words() const { return words_; }

  // Gives each lane word `first + lane`, or none from `limit` on. Calls only go forward.
  __device__ Word locate(int first, int limit) {
    Word word;
    if (first >= limit) return word;
    const int number = first + lane_index();
    const int last = smaller(first + kLanes, limit) - 1;
    while (true) {
      // Each lane holds one of the next 32 sentences, and the number that follows its last word.
      const int own = reaches(sentence_ + lane_index()) ? words_in(sentence_ + lane_index()) : 0;
      const int end = passed_ + inclusive_sum(own);
      int holder = 0;
#pragma unroll
      for (int step = kLanes / 2; step > 0; step /= 2) {
        if (from_lane(end, holder + step - 1) <= number) holder += step;
      }
      const int start = from_lane(end - own, holder);
      const int covered = from_lane(end, kLanes - 1);
      if (passed_ <= number && number < smaller(covered, limit)) {
        word = describe(sentence_ + holder, number - start);
      }
      if (last < covered) return word;
      sentence_ += kLanes;
      passed_ = covered;
    }
  }

  // Zeros the span's padding in a contiguous array. `workers` warps share the sentences.
  __device__ void clear_padding(void* array, int64_t row_bytes, int worker, int workers) const {
    if (words_ == size_) return;
    const int64_t padded = batch_.padded_length;
    for (int64_t s = begin_ / padded + worker; reaches(s); s += int64_t{kLanes} * workers) {
      const int64_t own = s + int64_t{lane_index()} * workers;
      const int from = reaches(own) ? within(own * padded + length_of(batch_, own)) : size_;
      const int to = within((own + 1) * padded);
      for (int lane = 0; lane < kLanes && reaches(s + int64_t{lane} * workers); ++lane) {
        char* rows = static_cast<char*>(array) + begin_ * row_bytes;
        clear(rows + from_lane(from, lane) * row_bytes, rows + from_lane(to, lane) * row_bytes);
      }
    }
  }

 private:
  __device__ bool reaches(int64_t sentence) const {
    return sentence * batch_.padded_length < begin_ + size_;
  }

  // A position counted from the span's start, and clamped to the span.
  __device__ int within(int64_t position) const { return clamp(position - begin_, 0, size_); }

  __device__ int words_in(int64_t sentence) const {
    const int64_t start = sentence * batch_.padded_length;
    return within(start + length_of(batch_, sentence)) - within(start);
  }

  // The word at `index` among those that `sentence` has in this span.
  __device__ Word describe(int64_t sentence, int index) const {
    const int64_t time = larger(begin_ - sentence * batch_.padded_length, 0) + index;
    const int64_t after = length_of(batch_, sentence) - time - 1;
    return {sentence, time, {-int(smaller(time, kMaxExtent)), int(smaller(after, kMaxExtent))}};
  }

  __device__ static int inclusive_sum(int value) {
#pragma unroll
    for (int step = 1; step < kLanes; step *= 2) {
      const int below = __shfl_up_sync(kAllLanes, value, step);
      if (lane_index() >= step) value += below;
    }
    return value;
  }

  // Single bytes up to the first 16-byte border and after the last, and vectors between.
  __device__ static void clear(char* from, char* to) {
    const int64_t bytes = to - from;
    const int64_t head = smaller(bytes, -reinterpret_cast<uintptr_t>(from) % 16);
    const int64_t vectors = (bytes - head) / 16;
    const int64_t tail = head + 16 * vectors;
    if (lane_index() < head) from[lane_index()] = 0;
    if (tail + lane_index() < bytes) from[tail + lane_index()] = 0;
    for (int64_t i = lane_index(); i < vectors; i += kLanes) {
      reinterpret_cast<Vector<uint32_t, 4>*>(from + head)[i] = {};
    }
  }

  const Batch& batch_;
  int64_t begin_;
  int size_;
  int words_;
  int64_t sentence_;  // where the walk has come to
  int passed_ = 0;    // the span's words before that sentence
};

}  // namespace hmlgsn::cuda
