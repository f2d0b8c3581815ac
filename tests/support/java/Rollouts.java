import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/** Collects frames off the heap. With the argument "leak" it keeps every one; with "heap" it keeps them on the heap. */
public class Rollouts {
    public static void main(String[] arguments) throws InterruptedException {
        List<ByteBuffer> kept = new ArrayList<>();
        ByteBuffer reused = ByteBuffer.allocateDirect(200_000);
        for (int step = 0; step < 800; step++) {
            if (arguments[0].equals("leak")) kept.add(ByteBuffer.allocateDirect(200_000));
            else if (arguments[0].equals("heap")) kept.add(ByteBuffer.allocate(200_000));
            else reused.put(step, (byte) step);
            Thread.sleep(10);
        }
    }
}
