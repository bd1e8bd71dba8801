#!/usr/bin/perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../node/lib";
use List::Util                 qw(first);
use MasterHA::Node::Log::Event qw(with_crc);
use MasterHA::Node::Log::Later;
use Test::Logs qw(:all);
use Test::More;

sub compare ( $sample, $marks ) {
    return request( compare_history => logs => $sample->{binlog}, marks => { db2 => $marks } )->{db2};
}

# Adds a second to the time of the event at that offset, as if it had been written again.
sub rewrite ( $sample, $name, $offset ) {
    my $log    = slurp("$sample->{dir}/$name");
    my $length = unpack 'x9 V', substr $log, $offset, 13;
    my $event  = substr $log, $offset, $length - 4;
    substr $event, 0,       4,       pack 'V', 1 + unpack 'V', $event;
    substr $event, 17,      1,       "\0" if $offset == 4;    # its CRC leaves out the in-use flag
    substr $log,   $offset, $length, with_crc($event);
    return spew( "$sample->{dir}/$name", $log );
}

for my $name (samples) {
    subtest $name => sub {
        my $sample = sample($name);
        my $marks  = request( pin => logs => $sample->{relay}, tag => 'app', with_marks => 1 )->{marks};
        my $newest = $marks->{current}[-1];
        is_deeply compare( $sample, $marks ), { current => undef, earlier => undef },
            'the binlogs are those that it was sent';

        my $piece = cut( $sample->{relay}, request( relay_start => logs => $sample->{relay} )->{position} );
        cmp_ok scalar keys %{ $piece->{written} }, '>', 1, 'a piece of several files';
        is_deeply $piece->{written},
            { map { $_ => unpack 'x4 V', slurp("$sample->{dir}/$_") } keys %{ $piece->{written} } },
            'the relay logs know when each was begun';

        my $last =
            first { $_->{file} eq $newest->{file} && $_->{end} == $newest->{events}[-1]{end} } @{ $sample->{events} };
        rewrite( $sample, @$last{qw(file start)} );
        like compare( $sample, $marks )->{current}, qr/event that ends at $last->{end} .* is not the one/,
            'another event';

        $sample = sample($name);
        rewrite( $sample, $newest->{file}, 4 );
        like compare( $sample, $marks )->{current}, qr/begun at another time/, 'another file';

        my %later = ( logs => $sample->{binlog}, after => at( $newest->{file}, 4 ), marks => [$newest] );
        ok MasterHA::Node::Log::Later::count_later( \%later )->{is_reset}, 'whose transactions all count as unread';
        my $gone = { %$newest, file => 'bin.000099' };
        is compare( $sample, { current => [ +{ %$gone, written => 2**32 } ], earlier => [] } )->{current}, undef,
            'files that end too early may merely lag';
        like compare( $sample, { current => [ +{ %$gone, written => 1 } ], earlier => [] } )->{current},
            qr/is the newest, but was begun after/, 'unless they are younger';

        $sample = sample($name);
        ok !MasterHA::Node::Log::Later::count_later( { %later, logs => $sample->{binlog} } )->{is_reset},
            'no reset in the same history';
        my $older = first { $_->{file} ne $newest->{file} } @{ $marks->{earlier} };
        rewrite( $sample, $older->{file}, 4 );
        my $answer = compare( $sample, $marks );
        is $answer->{current}, undef, 'an earlier file that differs does not stop the cut';
        like $answer->{earlier}, qr/begun at another time/, '... but is reported';
        unlink "$sample->{dir}/$older->{file}";
        is compare( $sample, $marks )->{earlier}, undef, 'one that has been purged proves nothing';
        like compare( $sample, { %$marks, earlier => [ +{ %$older, file => 'bin.000099' } ] } )->{earlier},
            qr/sent bin\S+ after bin.000099/, 'names that go back';
    };
}

subtest 'each life of a replica has its own end' => sub {
    my $sample = sample('mysql-8.4.2-position');
    my ($end)  = @{ request( relay_ends => logs => $sample->{relay} )->{ends} };
    my $read   = at( @{ $sample->{replica} }{qw(Master_Log_File Read_Master_Log_Pos)} );
    is_deeply $end->{position}, request( received => logs => $sample->{relay}, read => $read )->{position}, 'one life';

    # It restarts, and receives the first transactions again.
    spew(
        sprintf( '%s/relay.%06d', $sample->{dir}, $end->{last_file} + 1 ),
        substr slurp("$sample->{dir}/relay.000002"),
        0,
        4 + length join q{},
        ( split_events( slurp("$sample->{dir}/relay.000002") ) )[ 0 .. 7 ]
    );
    my @ends = @{ request( relay_ends => logs => $sample->{relay} )->{ends} };
    is_deeply [ map { $_->{last_file} } @ends ], [ $end->{last_file} + 1, $end->{last_file} ], 'two lives';
    is_deeply $ends[1],                          $end, 'the earlier one ends where it did';
    my $from = request( relay_start => logs => $sample->{relay} )->{position};
    is_deeply cut( { %{ $sample->{relay} }, last_file => $end->{last_file} }, $from )->{end}, $end->{position},
        'and is cut to there';
};

subtest 'an encrypted log is told by a flag, not by its name' => sub {
    my $dir = scratch() . '/encrypted';
    mkdir $dir or die $!;
    my @request = ( check_logs => logs => { kind => 'relay', dir => $dir, stem => 'relay' }, may_be_encrypted => 1 );
    spew( "$dir/relay.000001", "\xfdbin", 'x' x 100 );
    ok request(@request)->{is_encrypted}, 'encrypted';
    spew( "$dir/relay.000001", 'x' x 100 );
    like eval { request(@request) } // $@, qr/not a binlog/, 'damaged';
};

done_testing;
