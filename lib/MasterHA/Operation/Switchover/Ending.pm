package MasterHA::Operation::Switchover::Ending;
use MasterHA::Class;
extends 'MasterHA::Operation::Switchover::Part';

use MasterHA::Decision::Switchover::Setback qw(unfinished_text);
use MasterHA::Error                         qw(attempt best_effort error_kind error_text fail);
use MasterHA::Report::Move                  qw(move_details);
use MasterHA::State::MasterRecord           qw(forget_record);
use Types::Standard                         qw(ArrayRef HashRef Maybe);

# The three ways out of a switchover that has begun: finished, undone, or left for a rerun.

has block     => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::WriteBlock', required => 1 );
has followers => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::Followers',  required => 1 );
has timeline  => ( is => 'ro', isa => 'MasterHA::Report::Timeline',                  required => 1 );

# As Fence::Arming gives it. Without it, no daemon reopens a new master that it has not seen writable.
has opened_as => ( is => 'rw', isa => Maybe [HashRef] );

# What went wrong once the new master was open, other than with a replica.
has _problems => ( is => 'ro', isa => ArrayRef, default => sub { [] } );

sub add_problem ( $self, @texts ) {
    $self->log->error($_) for @texts;
    return push @{ $self->_problems }, @texts;
}

# For a step whose failure must not hold up the others. True if it has failed.
sub try_to ( $self, $what, $step ) {
    my $error = attempt { $step->() } or return;
    return $self->add_problem( "Could not $what: " . error_text($error) );
}

# A full disk must keep neither master from taking writes.
sub note_if_possible ( $self, %facts ) {
    return best_effort { $self->journal->note(%facts) } $self->log;
}

# Returns the exit code.
sub finish ($self) {
    my $errors   = $self->followers->errors;
    my @replicas = map {
        my $config = $_->config;
        +{
            error        => $errors->{ $config->id },
            is_repointed => 1,
            map { $_ => $config->$_ } qw(id label hostname port)
        }
    } $self->members->followers;
    my @unlisted = map { "$_ is not in the config, and still replicates from the old master." }
        @{ $self->journal->get('unlisted_replicas') // [] };
    $self->log->warning($_) for @unlisted;
    $self->log->info($_)    for $self->timeline->lines;
    $self->note_if_possible(
        outcome => {
            $self->_times,
            exit_code   => %$errors || @{ $self->_problems } ? 10 : 0,
            is_promoted => 1,
            opened_as   => $self->opened_as,
            replicas    => \@replicas,
            notes       => [
                ( map { "ERROR: $_" } @{ $self->_problems } ),
                map { "WARN: $_" } @unlisted,
                $self->journal->get('fence_warning') // ()
            ],
        }
    );
    return $self->publish;
}

# It works from the journal alone, so a rerun can repeat it.
sub publish ($self) {
    my $journal = $self->journal;
    my ( $code, $new ) = ( $journal->get('outcome')->{exit_code}, $journal->get('commit')->{new_master} );
    best_effort { forget_record( $self->cluster->state ) } $self->log;
    best_effort { $self->cluster->remove_from_config( $journal->get('old_master') ) } $self->log
        if !$code && $self->removes_conf;
    best_effort { $journal->close } $self->log;
    my $text = "Switching master to $new->{label} "
        . ( $code ? 'done, but switching slaves partially failed.' : 'completed successfully.' );
    $self->log->info($text);
    $self->_announce( switchover_completed => $journal->get('outcome'), $text );
    return $code if ( $self->options->{requested} // $new->{id} ) eq $new->{id};
    fail("That was the interrupted switchover, not the one that you asked for. Run the command once more");
}

sub removes_conf ($self) {
    return $self->options->{remove_orig_master_conf} && !$self->journal->get('old_origin')->{follows};
}

sub close_undone ( $self, $cause ) {
    my $outcome = { $self->_times, exit_code => 1, error => error_text($cause) };
    $self->journal->close( is_undone => 1, outcome => $outcome );
    return $self->_announce( switchover_failed => $outcome, "The switchover was undone: $outcome->{error}" );
}

# Always dies.
sub leave_unfinished ( $self, $error ) {
    my $kind = error_kind($error);
    my $text =
        $kind eq 'stale' ? error_text($error) : unfinished_text( error_text($error), $kind, $self->journal->path );
    $self->_announce( switchover_failed => { error => error_text($error) }, $text );
    die $error if $kind eq 'stale';
    fail( $text, kind => $kind );
}

sub _announce ( $self, $event, $outcome, $text ) {
    return $self->cluster->announce(
        $event,
        move_details( { %{ $self->journal->data }, outcome => $outcome } ),
        text => $text
    );
}

sub _times ($self) {
    return timeline => $self->timeline->steps, blocked_ms => $self->block->milliseconds;
}

1;
