package Test::Interrupt;
use v5.26;
use warnings;

use File::Basename qw(dirname);
use File::Spec;

# Interrupts the product from outside, at an exact point. Give env(...) to a command:
#   step => NAME        before that method of class (the failover's steps by default); with after => 1, behind it
#   statement => N      after its Nth statement that changes a server; with verb => 'CHANGE', of that kind alone
#   signal => 'STOP'    instead of KILL; then wait for has_stopped, do something, and send CONT

my $LIBRARY = File::Spec->rel2abs( dirname( dirname(__FILE__) ) );

sub env {
    my (%point) = @_;
    return { PERL5OPT => "-I$LIBRARY -MTest::Interrupt", MASTERHA_TEST_INTERRUPT => join ' ', %point };
}

sub has_stopped {
    my ($pid) = @_;
    open my $stat, '<', "/proc/$pid/stat" or return 0;
    my $line = <$stat>;
    close $stat or return 0;
    return $line =~ /\) T /;
}

my %point = split ' ', delete $ENV{MASTERHA_TEST_INTERRUPT} // '';
my $main  = $$;

sub _interrupt {
    my $signal = $point{signal} // 'KILL';
    kill $signal => $main;
    kill $signal => $$ if $$ != $main && $signal eq 'KILL' && $point{children_too};
    return;
}

sub _wrap {
    my ( $class, $method, $wrapper ) = @_;
    require( $class =~ s{::}{/}gr . '.pm' );
    my $original = $class->can($method) or die "$class has no $method\n";
    no strict 'refs';          ## no critic (ProhibitNoStrict)
    no warnings 'redefine';    ## no critic (ProhibitNoWarnings)
    *{"${class}::$method"} = sub { $wrapper->( $original, @_ ) };
    return;
}

sub _at_step {
    my ( $original, @arguments ) = @_;
    state $calls = 0;
    _interrupt() if !$point{after} && !$calls++;
    my @result = $original->(@arguments);
    _interrupt() if $point{after} && !$calls++;
    return wantarray ? @result : $result[-1];
}

sub _at_statement {
    my ( $original, $connection, @batch ) = @_;
    state $count = 0;
    my $verbs = $point{verb} // 'CHANGE|START|STOP|RESET|KILL|FLUSH|UNLOCK|ALTER|SET GLOBAL';
    my ($last) = grep { $batch[$_] =~ /\A(?:$verbs)/ && ++$count == $point{statement} } keys @batch;
    return $original->( $connection, @batch ) if !defined $last;

    # A server may give up a batch whose client has died, so a kill can leave any part of one done.
    my $is_fatal = ( $point{signal} // 'KILL' ) eq 'KILL' && ( $$ == $main || $point{children_too} );
    $original->( $connection, $is_fatal ? @batch[ 0 .. $last ] : @batch );
    $is_fatal ? eval { $connection->finish(10); 1 } : $connection->is_readable(10);
    return _interrupt();
}

# The command has compiled by now, so its modules can be found.
sub _arm {
    delete $ENV{PERL5OPT};
    return _wrap( 'MasterHA::Server::Connection',                   'start', \&_at_statement ) if $point{statement};
    return _wrap( $point{class} // 'MasterHA::Operation::Failover', $point{step}, \&_at_step );
}

{
    no warnings 'void';    ## no critic (ProhibitNoWarnings)
    INIT { _arm() if %point }
}

1;
