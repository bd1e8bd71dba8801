package MasterHA::Hook::Trace;
use MasterHA::Class;

# A hook outlives a command that is killed, and could then undo what the rerun does. This file names its process.

use MasterHA::Node::Clock      qw(wait_until);
use MasterHA::Node::PrivateDir qw(write_atomically);
use MasterHA::Node::Process    qw(is_running process_identity);
use Types::Standard            qw(Str);

use constant { FIELDS => [qw(boot_id pid start_time)], GRACE => 1 };

# In a private directory.
has path => ( is => 'ro', isa => Str, required => 1 );

# For the hook's own process, while it still shares its parent's locks. A full disk must not keep it from running.
sub leave ($self) {
    return eval { write_atomically( $self->path, join ' ', @{ process_identity($$) }{ @{ +FIELDS } } ); 1 };
}

# True if there was one to end.
sub end_orphan ($self) {
    open my $file, '<', $self->path or return 0;
    my @values = split ' ', <$file> // q{};
    close $file or return 0;
    my %identity;
    @identity{ @{ +FIELDS } } = @values;
    return 0 if @values != @{ +FIELDS } || !is_running( \%identity );
    for my $signal (qw(TERM KILL)) {
        kill $signal => -$identity{pid};
        last if wait_until( GRACE, sub () { !kill 0, -$identity{pid} } );
    }
    return 1;
}

1;
