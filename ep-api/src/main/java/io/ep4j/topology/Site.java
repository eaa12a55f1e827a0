package io.ep4j.topology;

import io.ep4j.LibraryMade;
import org.jspecify.annotations.Nullable;

/**
 * A rank's host, address and NIC.
 *
 * @param host the host's number within the group
 * @param address the IP address at which other hosts reach the rank; a loopback address if the job has one machine
 * @param nic the RDMA port chosen for the rank, or null if it has none
 * @param sms how many SMs the rank's links can keep busy, which is the default budget of a throughput call; 0 without a
 *     GPU
 */
@LibraryMade
public record Site(
        int host, String hostName, String address, @Nullable NicChoice nic, int sms) {}
