// Room for what one submission sends to the device or fetches from it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/shape.h"

namespace lamina::gpu {

/// Hands out pieces of chunks, and keeps the chunks for the next submission.
template <class Chunk>
class Staging {
 public:
  struct Piece {
    Chunk* chunk;
    int64_t offset;
  };

  /// `make(bytes)` gives a smart pointer to a new chunk.
  template <class Make>
  Piece take(int64_t bytes, const Make& make) {
    auto room = std::ranges::find_if(
        rooms_, [&](const Room& each) { return each.used + bytes <= each.bytes; });
    if (room == rooms_.end()) {
      const int64_t size = round_up(bytes, kLeastChunk);
      room = rooms_.insert(room, Room{make(size), size});
    }
    const Piece piece{room->chunk.get(), room->used};
    room->used += round_up(bytes, kPieceAlignment);
    room->idle_submissions = 0;
    return piece;
  }

  /// When the device is done with all pieces.
  void reset() {
    int64_t kept = 0;
    for (Room& room : rooms_) {
      room.used = 0;
      if (++room.idle_submissions > kMostIdleSubmissions || kept + room.bytes > kMostKept) {
        room.chunk.reset();
      } else {
        kept += room.bytes;
      }
    }
    std::erase_if(rooms_, [](const Room& room) { return room.chunk == nullptr; });
  }

 private:
  /// The most that Vulkan may ask of a uniform block's offset.
  static constexpr int64_t kPieceAlignment = 256;
  static constexpr int64_t kLeastChunk = 256 << 10;
  /// A 4K frame of floats fits; the copy of a large model's weights does not stay.
  static constexpr int64_t kMostKept = 128 << 20;
  static constexpr int kMostIdleSubmissions = 64;

  struct Room {
    std::shared_ptr<Chunk> chunk;
    int64_t bytes = 0;
    int64_t used = 0;
    int idle_submissions = 0;
  };

  std::vector<Room> rooms_;
};

}  // namespace lamina::gpu
