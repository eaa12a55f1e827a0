package io.ep4j.topology;

import io.ep4j.LibraryMade;

/**
 * The RDMA port that a rank uses.
 *
 * @param device the verbs device, such as {@code mlx5_0}
 * @param gidIndex the index of the RoCE GID, or -1 on a link that needs none
 * @param gid that GID as text, or empty
 * @param bondMembers how many links the port is a bond of; 1 if it is not a bond
 */
@LibraryMade
public record NicChoice(String device, int port, int gidIndex, String gid, int bondMembers) {}
