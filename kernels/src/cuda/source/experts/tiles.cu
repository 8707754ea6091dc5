// What the experts' kernels share.
//
// A choice is one row's use of one expert. Its index is `row · active + rank`, and the activations
// inside the experts have a row for each. `order` lists the choices expert by expert.

constexpr unsigned TILE_CHOICES = 128, TILE_OUTPUTS = 128, TILE_THREADS = 256;

// Some choices of one expert, from the `first` in the order on. It may have none.
struct Tile {
    unsigned expert, first, choices;
};
