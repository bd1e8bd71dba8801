package MasterHA::Cluster::Mysqld;
use MasterHA::Class;

use MasterHA::Error qw(fail);

# Starts and stops one server's mysqld, by the commands of its section, on its host.

use constant { START_SECONDS => 2, ANSWER_SECONDS => 5 };

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1 );
has config => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1, handles => ['label'] );

# The command may stay in the foreground, or wait for a long crash recovery. So the caller waits for mysqld to answer.
sub start ($self) {
    $self->_run( mysqld_start_command => START_SECONDS );
    return;
}

sub stop ($self) {
    my $seconds = $self->config->hook_timeout;
    return if $self->_run( mysqld_stop_command => $seconds );
    fail( $self->label . ": mysqld_stop_command has not ended after $seconds s (hook_timeout)", kind => 'timeout' );
}

# True if it has succeeded, and false if it is still running.
sub _run ( $self, $key, $seconds ) {
    my $command = $self->config->$key // fail( $self->label . ": $key is not set" );
    my $answer  = $self->cluster->host( $self->config )->call(
        run_service_command => { command => $command, seconds => $seconds },
        timeout             => $seconds + ANSWER_SECONDS + $self->config->ssh_connection_timeout
    );
    return defined $answer->{exit_code} if !$answer->{exit_code};
    my $output = join q{ }, split q{ }, $answer->{output} =~ tr/\x00-\x1f\x7f/ /r;
    fail( $self->label . ": $key exited with $answer->{exit_code}" . ( length $output ? ": $output" : q{} ),
        kind => 'hook' );
}

1;
