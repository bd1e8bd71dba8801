package MasterHA::Server::AtOnce;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util               qw(max uniq);
use MasterHA::Error          qw(error_kind fail);
use MasterHA::Server::Survey qw(run_on_all);
use MasterHA::Server::Wait   qw(together);
use Scalar::Util             qw(refaddr);

our @EXPORT_OK = qw(at_once map_at_once is_gathering gather);

# Lets functions that ask servers one thing after another share their round trips. Each runs until it needs an answer
# that is not here yet. What they all need then goes out together, and they run again from their start.
#
# So a job must bear being repeated: it logs nothing, opens no session and does not poll. A statement is sent once, and
# keeps its answer until the last job has ended. Those of one round reach a server in the order of the jobs.
# Nothing that cannot be undone belongs here, since another job's check may be judged only after it has run.

use constant MOST_ROUNDS => 50;

my %now;    # answers: by server and statement; wanted: the questions of this round

# Returns what the jobs return, one after the other, and dies as soon as one does. It may be called within a job.
sub at_once (@jobs) {
    my @results;
    if ( is_gathering() ) {
        _have_ended( \@jobs, \@results ) or _suspend();
        return map { @$_ } @results;
    }
    local $now{answers} = {};
    for ( 1 .. MOST_ROUNDS ) {
        local $now{wanted} = [];
        return map { @$_ } @results if _have_ended( \@jobs, \@results );
        _ask( @{ delete $now{wanted} } );
    }
    return fail( 'The questions to the servers do not end', kind => 'bug' );
}

# As map, with a job for each item.
sub map_at_once : prototype(&@) {
    my ( $block, @items ) = @_;
    return at_once(
        map {
            my $item = $_;

            sub () {
                map { $block->() } $item;
            }
        } @items
    );
}

sub is_gathering () {
    return !!$now{wanted};
}

# For Server->batch_into, within a job.
sub gather ( $server, $results, $statements, $timeout ) {
    my ( $known, @open ) = ( $now{answers}{ refaddr $server } //= { server => $server }, @$statements );
    while ( my $answer = @open && $known->{of}{ $open[0] } ) {
        push @$results, $answer->{rows} // die $answer->{error};
        shift @open;
    }
    return if !@open;
    push @{ $now{wanted} }, { known => $known, statements => \@open, timeout => $timeout };
    return _suspend();
}

sub _suspend () {
    state $error = MasterHA::Error->new( message => 'The answer has not been asked for yet', kind => 'pending' );
    die $error;
}

# A job that has wanted something has not ended, even if it has caught that error.
sub _have_ended ( $jobs, $results ) {
    for my $number ( grep { !$results->[$_] } keys @$jobs ) {
        my $before = @{ $now{wanted} };
        my $result = eval { [ $jobs->[$number]->() ] };
        die $@ if !$result && ( @{ $now{wanted} } == $before || error_kind($@) =~ /\A(?:signal|lock)\z/ );
        $results->[$number] = $result if @{ $now{wanted} } == $before;
    }
    return !grep { !$results->[$_] } keys @$jobs;
}

# A second session with the same server waits for the next round.
sub _ask (@wanted) {
    my ( %known, %statements );
    for my $want (@wanted) {
        my $id = $want->{known}{server}->id;
        next if ( $known{$id} //= $want->{known} ) != $want->{known};
        $statements{$id} = [ uniq @{ $statements{$id} // [] }, @{ $want->{statements} } ];
    }
    my $replies = run_on_all( max( map { $_->{timeout} } @wanted ),
        map { [ $known{$_}{server}, together( @{ $statements{$_} } ) ] } sort keys %known );
    _note( $known{$_}, $replies->{$_}, @{ $statements{$_} } ) for keys %known;
    return;
}

# What follows a refused statement has not run, and is asked again.
sub _note ( $known, $reply, @statements ) {
    my $error = $reply->{error};
    die $error if $error && error_kind($error) eq 'signal';
    $known->{of}{ shift @statements } = { rows => $_ } for @{ $reply->{results} };
    splice @statements, 1 if @statements && error_kind($error) eq 'sql';
    $known->{of}{$_} = { error => $error } for @statements;
    return;
}

1;
