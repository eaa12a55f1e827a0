package io.ep4j.internal.proxy;

import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import java.lang.reflect.Field;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Host memory on direct buffers. */
final class FakeDevice {
    private static final Map<Long, Direct> EXPORTED = new ConcurrentHashMap<>();

    private FakeDevice() {}

    static Device open() {
        return (Device) java.lang.reflect.Proxy.newProxyInstance(
                Device.class.getClassLoader(),
                new Class<?>[] {Device.class},
                (self, method, args) -> switch (method.getName()) {
                    case "asynchronous" -> false;
                    case "allocateHost" ->
                        new Direct(ByteBuffer.allocateDirect((int) (long) args[0] + 8192)
                                .alignedSlice(4096)
                                .slice(0, (int) (long) args[0]));
                    case "attach" ->
                        EXPORTED.get(ByteBuffer.wrap((byte[]) args[0]).getLong());
                    case "close" -> null;
                    default -> throw new UnsupportedOperationException(method.getName());
                });
    }

    private record Direct(ByteBuffer buffer) implements Memory {
        @Override
        public long address() {
            try {
                Class<?> type = Class.forName("sun.misc.Unsafe");
                Field field = type.getDeclaredField("theUnsafe");
                field.setAccessible(true);
                Object unsafe = field.get(null);
                Object offset = type.getMethod("objectFieldOffset", Field.class)
                        .invoke(unsafe, Buffer.class.getDeclaredField("address"));
                return (Long)
                        type.getMethod("getLong", Object.class, long.class).invoke(unsafe, buffer, offset);
            } catch (ReflectiveOperationException e) {
                throw new IllegalStateException(e);
            }
        }

        @Override
        public long hostAddress() {
            return address();
        }

        @Override
        public long bytes() {
            return buffer.capacity();
        }

        @Override
        public ByteBuffer view(long offset, int length) {
            return buffer.slice((int) offset, length).order(ByteOrder.LITTLE_ENDIAN);
        }

        @Override
        public byte[] export() {
            EXPORTED.put(address(), this);
            return ByteBuffer.allocate(8).putLong(address()).array();
        }

        @Override
        public void close() {}
    }
}
