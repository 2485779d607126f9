// The columns of an edge's sums and maxima, as in gpuclust/peaks/cluster_edges.py.
#pragma once

enum Sum { FLUX, RELATIONS, RELATION_LEVELS, N_SUMS };
enum Maximum { MINUS_FINE_RADIUS, MINUS_COARSE_RADIUS, N_MAXIMA };
