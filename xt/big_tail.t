#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../t/lib", "$FindBin::Bin/../node/lib";
use Compress::Raw::Zlib        ();
use MasterHA::Node::Log::Event qw(:all);
use MasterHA::Node::Log::Format;
use Test::Logs qw(:all);
use Test::More;

# A cut of a 1 GB tail, in a process of its own: peak memory and speed. Needs that much room in TMPDIR.

my $SIZE = ( $ENV{MASTERHA_TAIL_MB} // 1024 ) << 20;

my $CUT = <<'PERL';
use MasterHA::Node::Clock 'now';
use MasterHA::Node::Log::Requests;
sub send_data { }
sub progress  { }
my ( $kind, $dir, $pos ) = @ARGV;
my $logs   = { kind => $kind, dirs => [$dir], dir => $dir, stem => 'relay', server_id => 2 };
my $start  = now();
my $answer = MasterHA::Node::Log::Requests::cut( { logs => $logs, from => { file => 'bin.000001', pos => $pos } }, 'main' );
my $time   = now() - $start;
open my $status, '<', '/proc/self/status' or die $!;
print join "\t", $time, map( {/^VmHWM:\s*(\d+)/} <$status> ), $answer->{transactions}, $answer->{problem} // 'none';
PERL

sub timed_cut {
    my @arguments = @_;
    open my $child, '-|', $^X, "-I$FindBin::Bin/../node/lib", '-e', $CUT, @arguments or die "cannot start perl: $!\n";
    my @answer = split /\t/, readline $child;
    close $child or die "the cut failed\n";
    return @answer;
}

# Writes transactions of real events, but for $rows rows events of $row_bytes each. Returns their start positions.
sub write_log {
    my ( $path, $kind, $transactions, $rows, $row_bytes ) = @_;
    my $sample = sample('mariadb-gtid');
    my ( $gtid, $comment, $table, undef, $xid ) = map { $_->{bytes} } @{ $sample->{transactions}[3]{events} };
    my $format = MasterHA::Node::Log::Format->parse( $sample->{events}[0]{bytes} );
    my $header =
          $kind eq 'binlog'
        ? $format->patched( $format->end )
        : edit_event( $format->patched, server_id => 2 )
        . rotate_event( at( 1, $format->end ), 1, 1 )
        . $format->patched;
    vec( $header, 17, 8 ) = IN_USE_FLAG;

    open my $log, '>:raw', $path or die "cannot write $path: $!\n";
    print {$log} MAGIC, $header;
    my ( $pos, $starts, $megabyte ) = ( $format->end, q{}, 'x' x ( 1 << 20 ) );
    my $put = sub {
        print {$log} with_crc( substr( $_[0], 0, 13 ) . pack( 'V', $pos += length $_[0] ) . substr $_[0], 17, -4 );
    };
    for ( 1 .. $transactions ) {
        $starts .= pack 'N', $pos;
        $put->($gtid);
        $kind eq 'binlog' ? $put->($comment) : ( $pos += length $comment );
        $put->($table);
        for ( 1 .. $rows ) {
            my $head = pack 'V C V V V v', 0, 23, 1, 23 + $row_bytes, $pos += 23 + $row_bytes, 0;
            my $crc  = 0;
            for my $part ( $head, ( \$megabyte ) x ( $row_bytes >> 20 ), substr $megabyte, 0, $row_bytes % ( 1 << 20 ) )
            {
                print {$log} ref $part ? $$part : $part;
                $crc = Compress::Raw::Zlib::crc32( $part, $crc );
            }
            print {$log} pack 'V', $crc;
        }
        $put->($xid);
    }
    close $log or die "cannot write $path: $!\n";
    return map { vec $starts, $_, 32 } 0, $transactions - 1;
}

for my $case (
    [ 'transactions of 300 bytes',       binlog => int( $SIZE / 300 ),  1,                   90 ],
    [ 'transactions of 1 kB',            binlog => int( $SIZE / 1024 ), 1,                   820 ],
    [ 'transactions of 1 kB, relay log', relay  => int( $SIZE / 1024 ), 1,                   880 ],
    [ 'one transaction of many events',  binlog => 1,                   int( $SIZE / 8192 ), 8169 ],
    [ 'one transaction of one event',    binlog => 1,                   1,                   $SIZE - 100 ],
    )
{
    my ( $what, $kind, @shape ) = @$case;
    my $dir  = scratch();
    my $path = $kind eq 'binlog' ? "$dir/bin.000001" : "$dir/relay.000001";
    my ( $first, $final ) = write_log( $path, $kind, @shape );
    my ( $seconds, $peak_kb, @result ) = timed_cut( $kind, $dir, $first );
    is_deeply \@result, [ $shape[0], 'none' ], "$what: all are cut";
    cmp_ok $peak_kb, '<', 50 << 10, '... in under 50 MB';
    diag sprintf '%s: %.0f MB/s, peak %.1f MB%s', $what, ( -s $path ) / 2**20 / $seconds, $peak_kb / 1024,
        $first == $final ? q{} : sprintf '; the last one alone takes %.1f ms',
        1000 * ( timed_cut( $kind, $dir, $final ) )[0];
    unlink $path;
}

done_testing;
