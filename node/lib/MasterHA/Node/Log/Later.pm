package MasterHA::Node::Log::Later;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# Are there commits in the binlogs behind one that is missing or damaged, or in binlogs that have begun again?

use MasterHA::Node::Clock          qw(now);
use MasterHA::Node::Log::Directory qw(binlog_files);
use MasterHA::Node::Log::Event     qw(FIRST_OFFSET);
use MasterHA::Node::Log::History   qw(contradiction);
use MasterHA::Node::Log::Walk      qw(walk);
use MasterHA::Node::Position       qw(log_number);

use constant COUNT_SECONDS => 1;

# { transactions, from, is_reset } for the files after that of the position {after}; or for all of them, if they
# contradict {marks}, what a replica was sent since its last transaction.
# A lower bound is enough, so it stops early.
sub count_later ( $request, $channel = undef ) {
    my ( $logs, $after, $deadline ) = ( @$request{qw(logs after)}, now() + COUNT_SECONDS );
    my $is_reset = defined contradiction( $logs, @{ $request->{marks} } ) ? 1 : 0;
    for my $file ( grep { $is_reset || $_->{number} > log_number( $after->{file} ) }
        binlog_files( $logs, $after->{file} ) )
    {
        my $from = { file => $file->{name}, pos => FIRST_OFFSET };
        my ( $walker, $count ) = ( walk( logs => $logs, from => $from, in_runs => 1 ), 0 );
        while ( my $stretch = $walker->next_stretch ) {
            $count += $stretch->{count};
            last if now() > $deadline;
        }
        return { transactions => $count, from => $from, is_reset => $is_reset } if $count;
    }
    return { transactions => 0 };
}

1;
