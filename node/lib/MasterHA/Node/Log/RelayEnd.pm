package MasterHA::Node::Log::RelayEnd;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# How relay logs end. A replica that restarts forgets how far it had received, or starts again from what it has applied,
# but its files stay: each of its lives has an end of its own.

use MasterHA::Node::Log::File;
use MasterHA::Node::Log::RelayFiles;
use MasterHA::Node::Log::Summary qw(summarize);
use MasterHA::Node::Log::Walk    qw(walk);

use constant MOST_LIVES => 8;

# { position, torn, problem }. The position is where the last whole transaction ends; undef if that is not in the logs.
sub of_last_life ( $logs, $on_read ) {
    my $walker = walk( logs => $logs, near_end => 1, lenient => 1, in_runs => 1, on_read => $on_read );
    1 while $walker->next_stretch;
    my $torn = $walker->unfinished;
    return {
        problem  => $walker->problem,
        position => !$torn ? $walker->end : $torn->{headless} ? undef : $torn->start,
        torn     => $torn && _writes_of($torn),
    };
}

# A table that is only named so far has not been written to.
sub _writes_of ($torn) {
    my $summary = summarize($torn);
    return {
        tables        => $summary->{has_rows} ? $summary->{tables} : [],
        statements    => $summary->{statements},
        transactional => $torn->{transactional},
    };
}

# The same for each of the latest lives in which a transaction arrived, newest first, with the last_file of that life.
sub of_each_life ( $logs, $on_read ) {
    my $files = MasterHA::Node::Log::RelayFiles->new( $logs, $on_read );
    my ( $last_file, @ends );
    for my $index ( reverse $files->indexes ) {
        my $entry = $files->entry($index);
        my $file  = MasterHA::Node::Log::File->new( $entry->{path}, $on_read );
        $last_file = $entry->{number} if !$files->entry( $index + 1 ) || !$files->announces_next( $index, $file );
        next if !$last_file || !$files->head($index)->{anchor};
        my $end = of_last_life( { %$logs, last_file => $last_file }, $on_read );
        last if push( @ends, { %$end, last_file => $last_file } ) == MOST_LIVES;
        undef $last_file;
    }
    return @ends;
}

1;
